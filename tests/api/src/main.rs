//! Lists the public API of crates from rustdoc's JSON, so that a break always removes a line.
//!
//! `verbcore-api-list FOLDER JSON...` writes `FOLDER/CRATE.txt` for each. Name a crate together with
//! those of the workspace that its signatures use.

mod closed;
mod names;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};

use names::Names;
use public_api::PublicItem;
use rustdoc_types::{Crate, FORMAT_VERSION, GenericParamDef, GenericParamDefKind, ItemEnum};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Of the auto traits, only `Send` and `Sync` are promised. No program can call the other two.
const UNPROMISED: [&str; 7] =
    ["Drop", "Freeze", "RefUnwindSafe", "StructuralPartialEq", "Unpin", "UnsafeUnpin", "UnwindSafe"];

struct Api {
    name: String,
    docs: Crate,
    items: Vec<PublicItem>,
}

impl Api {
    fn read(path: &Path) -> Result<Self> {
        let docs: Crate = serde_json::from_slice(&std::fs::read(path)?)?;
        if docs.format_version != FORMAT_VERSION {
            return Err(format!("its format is {}, not {FORMAT_VERSION}", docs.format_version).into());
        }
        let items = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
        let name = docs.index[&docs.root].name.clone().ok_or("the crate has no name")?;
        Ok(Self { name, docs, items: items.into_items().collect() })
    }

    fn kind(&self, id: rustdoc_types::Id) -> Option<&ItemEnum> {
        self.docs.index.get(&id).map(|item| &item.inner)
    }

    fn is_promised(&self, item: &PublicItem) -> bool {
        match (self.kind(item.id()), item.parent_id().and_then(|parent| self.kind(parent))) {
            (Some(ItemEnum::Impl(block)), _) => block
                .trait_
                .as_ref()
                .is_some_and(|its| !block.is_negative && !UNPROMISED.contains(&names::last_segment(&its.path))),
            // The trait has these.
            (Some(ItemEnum::Function(_)), Some(ItemEnum::Impl(block))) => block.trait_.is_none(),
            _ => true,
        }
    }

    /// The bounds of an inherent impl narrow each of its items.
    fn bounds(&self, item: &PublicItem) -> Option<&PublicItem> {
        let parent = item.parent_id()?;
        let ItemEnum::Impl(block) = self.kind(parent)? else { return None };
        let is_lifetime = |parameter: &GenericParamDef| matches!(parameter.kind, GenericParamDefKind::Lifetime { .. });
        let is_generic = block.trait_.is_none() && !block.generics.params.iter().all(is_lifetime);
        self.items.iter().find(|other| is_generic && other.id() == parent)
    }

    fn lines(&self, names: &Names) -> Result<BTreeSet<String>> {
        let mut lines = BTreeSet::new();
        for item in self.items.iter().filter(|item| self.is_promised(item)) {
            // A tuple of one private field is as opaque as any other struct.
            let mut line = item.to_string().replace("(_)", "");
            // An impl may name its type's lifetime for the sake of another method.
            if let Some(end) = line.find(">::")
                && let Some(start) = line[..end].find("<'").filter(|start| !line[*start..end].contains([',', '(', ' ']))
            {
                line.replace_range(start..=end, "");
            }
            // The derive repeats the type of each field, private or not.
            if line.contains(" defmt::") && line.starts_with("impl") {
                line.truncate(line.find(" where ").unwrap_or(line.len()));
            }
            if let Some(block) = self.bounds(item) {
                line += &format!(", in {block}");
            }
            let mut promises = closed::promises(&self.docs, item.id(), &names::own_path(item));
            if let Some(ItemEnum::Use(import)) = self.kind(item.id()) {
                let target = import.id.and_then(|id| self.docs.paths.get(&id));
                line += &format!(" = {}", target.map_or(import.source.clone(), |target| target.path.join("::")));
            }
            // A function may become `const`.
            if line.contains("pub const fn ") || line.contains("pub const unsafe fn ") {
                line = line.replacen("pub const ", "pub ", 1);
                promises.push(format!("const fn {}", names::own_path(item)));
            }
            for promise in promises.iter().chain([&line]) {
                lines.insert(names.rewrite(&promise.replacen("pub ", "", 1), &self.name)?);
            }
        }
        Ok(lines)
    }
}

fn run() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let folder = arguments.next().ok_or("usage: verbcore-api-list FOLDER JSON...")?;
    let read = |path: PathBuf| Api::read(&path).map_err(|error| format!("{}: {error}", path.display()));
    let apis = arguments.map(read).collect::<std::result::Result<Vec<_>, _>>()?;
    let names = Names::new(&apis);
    for api in &apis {
        let text: String = api.lines(&names)?.into_iter().map(|line| line + "\n").collect();
        std::fs::write(folder.join(&api.name).with_extension("txt"), text)?;
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("verbcore-api-list: {error}");
            std::process::ExitCode::FAILURE
        },
        |()| std::process::ExitCode::SUCCESS,
    )
}
