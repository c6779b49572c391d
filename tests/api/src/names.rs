//! rustdoc names a type by the module that defines it. A program cannot, so moving it is no break.

use std::collections::{HashMap, HashSet};

use public_api::PublicItem;
use public_api::tokens::Token;
use rustdoc_types::ItemEnum;

use crate::{Api, Result};

pub fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

/// The path that follows `struct`, `fn` and the like, without generics.
pub fn own_path(item: &PublicItem) -> String {
    let is_before = |token: &&Token| !matches!(token, Token::Identifier(_) | Token::Type(_) | Token::Function(_));
    let (mut path, mut depth) = (String::new(), 0);
    for token in item.tokens().skip_while(is_before) {
        match token.text() {
            "<" => depth += 1,
            ">" => depth -= 1,
            _ if depth > 0 => {}
            " " | "(" | ":" => break,
            text => path += text,
        }
    }
    path
}

pub struct Names {
    crates: HashSet<String>,
    /// From where an item is defined to where it is exported.
    exports: HashMap<String, String>,
    public: HashSet<String>,
}

impl Names {
    pub fn new(apis: &[Api]) -> Self {
        let (mut exports, mut public) = (HashMap::<_, String>::new(), HashSet::new());
        for api in apis {
            for item in &api.items {
                if matches!(api.kind(item.id()), Some(ItemEnum::Impl(_))) {
                    continue;
                }
                let path = own_path(item);
                if let Some(defined) = api.docs.paths.get(&item.id()) {
                    // The longest, so that a later short cut changes no line.
                    let known = exports.entry(defined.path.join("::")).or_default();
                    if (path.len(), &path) > (known.len(), known) {
                        known.clone_from(&path);
                    }
                }
                public.insert(path);
            }
        }
        Self { crates: apis.iter().map(|api| api.name.clone()).collect(), exports, public }
    }

    /// Gives each path in `line` the name that a program would use.
    pub fn rewrite(&self, line: &str, own_crate: &str) -> Result<String> {
        let is_in_path = |letter: char| letter.is_alphanumeric() || "_:".contains(letter);
        let mut rewritten = String::new();
        for piece in line.split_inclusive(|letter| !is_in_path(letter)) {
            let path = piece.trim_end_matches(|letter| letter == ':' || !is_in_path(letter));
            let name = self.name(path).ok_or_else(|| format!("{path} is not public, but is part of: {line}"))?;
            rewritten += name.strip_prefix(own_crate).and_then(|rest| rest.strip_prefix("::")).unwrap_or(&name);
            rewritten += &piece[path.len()..];
        }
        Ok(rewritten)
    }

    fn name(&self, path: &str) -> Option<String> {
        let last = last_segment(path);
        match path.split_once("::") {
            None | Some(("" | "Self", _)) => Some(path.into()),
            Some(("std", rest)) if rest.starts_with("io::") => Some(format!("io::{last}")),
            Some(("core" | "alloc" | "std", _)) => Some(last.into()),
            Some((first, _)) if self.crates.contains(first) => self.own_name(path),
            // One of the workspace's crates that has no stable API.
            Some((first, _)) if first.starts_with("verbcore") => None,
            Some((first, _)) => Some(format!("{first}::{last}")),
        }
    }

    fn own_name(&self, path: &str) -> Option<String> {
        let (parent, last) = path.rsplit_once("::")?;
        let exported = |path: &str| self.public.get(path).or_else(|| self.exports.get(path)).cloned();
        let member = || exported(parent).filter(|_| last_segment(parent).starts_with(char::is_uppercase));
        let sealed = || (last == "Sealed").then(|| last.into());
        exported(path).or_else(|| Some(format!("{}::{last}", member()?))).or_else(sealed)
    }
}
