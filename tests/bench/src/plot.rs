//! Draws three contenders against the message size, as SVG with logarithmic axes.

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::statistics::Summary;

const PANEL_WIDTH: f64 = 440.0;
const HEIGHT: f64 = 380.0;
/// The edges of the axes within a panel.
const LEFT: f64 = 56.0;
const RIGHT: f64 = PANEL_WIDTH - 28.0;
const TOP: f64 = 44.0;
const BOTTOM: f64 = HEIGHT - 84.0;
/// A colour and a dash pattern, either of which tells the lines apart.
const STYLES: [(&str, &str); 3] = [("#0072b2", "none"), ("#d55e00", "7 4"), ("#666666", "2 3")];

pub struct Panel {
    pub title: &'static str,
    /// Rising sizes, with each contender's figures.
    pub points: Vec<(usize, [Summary; 3])>,
}

pub fn draw(names: [&str; 3], panels: &[Panel]) -> Result<String> {
    let (mut svg, width) = (String::new(), PANEL_WIDTH * panels.len() as f64);
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}" viewBox="0 0 {width} {HEIGHT}""#
    )?;
    writeln!(svg, r#"  font-family="sans-serif" font-size="13" text-anchor="middle">"#)?;
    // With a background of its own, it reads the same on a dark page.
    writeln!(svg, r#"<rect width="{width}" height="{HEIGHT}" rx="8" fill="white"/>"#)?;
    for (index, panel) in panels.iter().enumerate() {
        writeln!(svg, r#"<g transform="translate({})">"#, PANEL_WIDTH * index as f64)?;
        panel.draw(&mut svg)?;
        writeln!(svg, "</g>")?;
    }
    for (index, name) in names.iter().enumerate() {
        let (x, y) = (width / 2.0 + 170.0 * index as f64 - 230.0, HEIGHT - 20.0);
        writeln!(svg, r#"<path d="M{x},{y}h35" {}/>"#, stroke(index))?;
        writeln!(svg, r#"<text x="{}" y="{}" text-anchor="start">{name}</text>"#, x + 42.0, y + 4.0)?;
    }
    Ok(svg + "</svg>\n")
}

fn stroke(contender: usize) -> String {
    let (colour, dashes) = STYLES[contender];
    format!(r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#)
}

impl Panel {
    fn draw(&self, svg: &mut String) -> Result<()> {
        let summaries = || self.points.iter().flat_map(|(_, summaries)| summaries);
        let least = summaries().map(|summary| summary.least).fold(f64::INFINITY, f64::min);
        let ticks = ticks(least, summaries().map(|summary| summary.most).fold(0.0, f64::max));
        ensure!(ticks.len() > 1 && self.points.len() > 1, "the figures of `{}` do not span two axes", self.title);
        let sizes: Vec<_> = self.points.iter().map(|(size, _)| *size as f64).collect();
        let (x, y) =
            (|size: usize| place(size as f64, &sizes, LEFT, RIGHT), |figure| place(figure, &ticks, BOTTOM, TOP));

        let middle = f64::midpoint(LEFT, RIGHT);
        writeln!(svg, r#"<text x="{middle}" y="26" font-weight="bold">{}</text>"#, self.title)?;
        writeln!(svg, r#"<text x="{middle}" y="{}">Bytes in a message</text>"#, BOTTOM + 40.0)?;
        for &tick in &ticks {
            writeln!(svg, r#"<path d="M{LEFT},{}H{RIGHT}" stroke="gainsboro"/>"#, y(tick))?;
            writeln!(svg, r#"<text x="{}" y="{:.1}" text-anchor="end">{tick}</text>"#, LEFT - 8.0, y(tick) + 4.0)?;
        }
        for &(size, _) in &self.points {
            writeln!(svg, r#"<text x="{}" y="{}">{}</text>"#, x(size), BOTTOM + 20.0, short_size(size))?;
        }
        // The first contender lies on top.
        for (contender, (colour, _)) in STYLES.iter().enumerate().rev() {
            let line = |figure: fn(&Summary) -> f64| {
                self.points.iter().map(move |(size, all)| format!("{},{} ", x(*size), y(figure(&all[contender]))))
            };
            let range: String = line(|it| it.least).chain(line(|it| it.most).rev()).collect();
            writeln!(svg, r#"<polygon points="{range}" fill="{colour}" fill-opacity="0.13"/>"#)?;
            let medians: String = line(|it| it.median).collect();
            writeln!(svg, r#"<polyline points="{medians}" {}/>"#, stroke(contender))?;
        }
        Ok(())
    }
}

/// Where `value` lies on an axis that spans `values`, to a tenth of a pixel.
fn place(value: f64, values: &[f64], from: f64, to: f64) -> f64 {
    let share = (value / values[0]).ln() / (values[values.len() - 1] / values[0]).ln();
    ((from + share * (to - from)) * 10.0).round() / 10.0
}

/// Those of 1, 2, 5, 10 and so on that just cover the range.
fn ticks(least: f64, most: f64) -> Vec<f64> {
    let all: Vec<_> = (0..12).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power) / 1e6)).collect();
    let ends = all.iter().rposition(|tick| *tick <= least).zip(all.iter().position(|tick| *tick >= most));
    ends.and_then(|(first, last)| all.get(first..=last)).unwrap_or_default().to_vec()
}

fn short_size(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        ..10 => bytes.to_string(),
        10..20 => format!("{}K", bytes >> 10),
        20.. => format!("{}M", bytes >> 20),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ticks_just_cover_the_figures() {
        assert_eq!(ticks(0.03, 2.0), [0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0]);
        assert!(ticks(0.0, 1.0).is_empty());
    }

    #[test]
    fn medians_land_on_logarithmic_axes() {
        let point = |size, median| (size, [Summary { median, least: median, most: median }; 3]);
        let points = vec![point(64, 1.0), point(1024, 10.0), point(16 << 10, 100.0)];
        let svg = draw(["a", "b", "c"], &[Panel { title: "title", points }]).unwrap();
        assert_eq!(svg.matches(r#"<polyline points="56,296 234,170 412,44 ""#).count(), 3, "{svg}");
        assert!(svg.contains(">16K</text>"));
    }
}
