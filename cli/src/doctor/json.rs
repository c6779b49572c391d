//! The answer for programs.

use serde_json::{Value, json};
use verbcore::gid::Warning;
use verbcore_cli::tables::json::{full_gid, type_name};

use super::diagnosis::{Choices, End, LeftOut, Route};
use super::settings::{Settings, for_other_tools};

pub fn report(choices: &Choices<'_>, left_out: &[LeftOut<'_>]) -> Value {
    let best = &choices.best;
    let settings_at = |end: End<'_>| for_other_tools(&choices.equals, end.side);
    let (local, peer) = (settings_at(best.local), best.peer.map(settings_at));
    let equal = |route: &Route<'_>| json!({ "local": end(route.local), "peer": route.peer.map(end) });
    json!({
        "local": end(best.local),
        "peer": best.peer.map(end),
        "warnings": choices.warnings().into_iter().map(Warning::code).collect::<Value>(),
        "equally_good": choices.others().map(equal).collect::<Value>(),
        "settings": { "local": settings(&local), "peer": peer.as_ref().map(settings) },
        "remarks": { "local": local.remarks, "peer": peer.as_ref().map(|peer| &peer.remarks) },
        "alternatives": choices.alternatives.iter().map(alternative).collect::<Value>(),
        "left_out": left_out.iter().map(exclusion).collect::<Value>(),
    })
}

pub fn settings(settings: &Settings) -> Value {
    settings.by_tool.iter().map(|(tool, text)| (*tool, json!(text))).collect()
}

pub fn end(End { port, entry, .. }: End<'_>) -> Value {
    json!({
        "device": port.device.as_str(),
        "port": port.number.0,
        "index": entry.slot.index,
        "gid": full_gid(entry.slot.gid),
        "type": type_name(port, entry),
        "rate_mbps": port.rate.map(|rate| rate.megabits()),
        "netdev": entry.interface.as_ref().map(|name| name.as_str()),
    })
}

fn alternative(route: &Route<'_>) -> Value {
    let message = route.pair.setback.map(|setback| setback.to_string());
    json!({ "local": end(route.local), "peer": route.peer.map(end), "message": message })
}

fn exclusion(left: &LeftOut<'_>) -> Value {
    let mut object = end(left.end);
    object["side"] = left.end.side_name().into();
    object["reason"] = left.reason.code().into();
    object["message"] = left.reason.to_string().into();
    object
}
