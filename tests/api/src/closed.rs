//! What a program relies on that no signature shows: above all, the lists that must not grow.

use rustdoc_types::{Attribute, Crate, Id, Item, ItemEnum, StructKind, VariantKind};

pub fn promises(docs: &Crate, id: Id, path: &str) -> Vec<String> {
    let Some(item) = docs.index.get(&id) else { return Vec::new() };
    let items = |ids: &[Id]| ids.iter().filter_map(|id| docs.index.get(id)).collect::<Vec<_>>();
    let is_exhaustive = !item.attrs.contains(&Attribute::NonExhaustive);
    let closed = |members: &[Id], has_hidden: bool| {
        Vec::from_iter((is_exhaustive && !has_hidden).then(|| format!("{path} has only {}", list(items(members)))))
    };
    match &item.inner {
        ItemEnum::Struct(its) => match &its.kind {
            StructKind::Plain { fields, has_stripped_fields } => closed(fields, *has_stripped_fields),
            StructKind::Unit => closed(&[], false),
            // Its signature has every field.
            StructKind::Tuple(_) => Vec::new(),
        },
        ItemEnum::Variant(its) => match &its.kind {
            VariantKind::Struct { fields, has_stripped_fields } => closed(fields, *has_stripped_fields),
            _ => Vec::new(),
        },
        ItemEnum::Enum(its) => {
            [closed(&its.variants, its.has_stripped_variants), numbers(path, &items(&its.variants))].concat()
        }
        ItemEnum::Trait(its) => {
            let required = items(&its.items).into_iter().filter(|member| is_required(member)).collect();
            let object = its.is_dyn_compatible.then(|| format!("{path} can be dyn"));
            object.into_iter().chain([format!("{path} requires only {}", list(required))]).collect()
        }
        _ => Vec::new(),
    }
}

fn list(items: Vec<&Item>) -> String {
    let mut names: Vec<_> = items.iter().filter_map(|item| item.name.as_deref()).collect();
    names.sort_unstable();
    format!("{{{}}}", names.join(", "))
}

fn is_required(member: &Item) -> bool {
    match &member.inner {
        ItemEnum::Function(function) => !function.has_body,
        ItemEnum::AssocConst { value, .. } => value.is_none(),
        _ => true,
    }
}

/// If one variant states its number, those that follow from it are promised too.
fn numbers(path: &str, variants: &[&Item]) -> Vec<String> {
    let stated = |variant: &Item| match &variant.inner {
        ItemEnum::Variant(its) => its.discriminant.as_ref()?.value.parse::<i128>().ok(),
        _ => None,
    };
    let mut number: Option<i128> = None;
    let line = |variant: &&Item| {
        number = stated(variant).or(number.map(|before| before + 1));
        Some(format!("{path}::{} is {}", variant.name.as_ref()?, number?))
    };
    variants.iter().filter_map(line).collect()
}
