//! The answer for programs.

use serde_json::{Map, Value, json};
use verbcore::gid::Warning;
use verbcore_cli::tables::json::{full_gid, type_name};

use super::diagnosis::{Choices, End, LeftOut, Route};
use super::settings::for_other_tools;

pub fn report(choices: &Choices<'_>, left_out: &[LeftOut<'_>]) -> Value {
    let best = &choices.best;
    let settings =
        |end| for_other_tools(end).into_iter().map(|(tool, text)| (tool.into(), text.into())).collect::<Map<_, _>>();
    json!({
        "local": end(best.local),
        "peer": best.peer.map(end),
        "warnings": best.pair.warnings().map(Warning::code).collect::<Value>(),
        "settings": { "local": settings(best.local), "peer": best.peer.map(settings) },
        "alternatives": choices.alternatives.iter().map(alternative).collect::<Value>(),
        "left_out": left_out.iter().map(exclusion).collect::<Value>(),
    })
}

fn end(End { port, entry, .. }: End<'_>) -> Value {
    json!({
        "device": port.device.as_str(),
        "port": port.number.0,
        "index": entry.slot.index,
        "gid": full_gid(entry.slot.gid),
        "type": type_name(port, entry),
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
