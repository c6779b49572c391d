//! What a program relies on that no signature shows: above all, the lists that must not grow.

use rustdoc_types::{
    Attribute, Crate, GenericParamDef, GenericParamDefKind, Id, Impl, Item, ItemEnum, StructKind, Type, VariantKind,
};

use crate::names::last_segment;

pub fn promises(docs: &Crate, id: Id, path: &str) -> Vec<String> {
    docs.index.get(&id).map_or(Vec::new(), |item| [members(docs, item, path), defaults(item, path)].concat())
}

fn members(docs: &Crate, item: &Item, path: &str) -> Vec<String> {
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
            let variants = items(&its.variants);
            let order = if items(&its.impls).into_iter().any(is_ord) { order(path, &variants) } else { Vec::new() };
            [closed(&its.variants, its.has_stripped_variants), numbers(path, &variants), order].concat()
        }
        ItemEnum::Trait(its) => {
            let required = items(&its.items).into_iter().filter(|member| is_required(member)).collect();
            let object = its.is_dyn_compatible.then(|| format!("{path} can be dyn"));
            object.into_iter().chain([format!("{path} requires only {}", list(required))]).collect()
        }
        _ => Vec::new(),
    }
}

/// A program leaves out a generic parameter that has a default.
fn defaults(item: &Item, path: &str) -> Vec<String> {
    let generics = match &item.inner {
        ItemEnum::Struct(its) => &its.generics,
        ItemEnum::Enum(its) => &its.generics,
        ItemEnum::Trait(its) => &its.generics,
        ItemEnum::TypeAlias(its) => &its.generics,
        _ => return Vec::new(),
    };
    let line = |parameter: &GenericParamDef| {
        let default = match &parameter.kind {
            GenericParamDefKind::Type { default: Some(Type::ResolvedPath(its)), .. } => last_segment(&its.path),
            GenericParamDefKind::Type { default: Some(Type::Primitive(name)), .. }
            | GenericParamDefKind::Const { default: Some(name), .. } => name,
            GenericParamDefKind::Type { default: Some(_), .. } => "a compound type",
            _ => return None,
        };
        Some(format!("{path} has {default} as its default {}", parameter.name))
    };
    generics.params.iter().filter_map(line).collect()
}

fn is_ord(item: &Item) -> bool {
    matches!(&item.inner, ItemEnum::Impl(Impl { trait_: Some(its), blanket_impl: None, .. }) if last_segment(&its.path) == "Ord")
}

/// Every pair, so that a new variant may go between two.
fn order(path: &str, variants: &[&Item]) -> Vec<String> {
    let names: Vec<_> = variants.iter().filter_map(|variant| variant.name.as_deref()).collect();
    let pairs = names.iter().enumerate().flat_map(|(at, low)| names[at + 1..].iter().map(move |high| (low, high)));
    pairs.map(|(low, high)| format!("{path}::{low} is below {high}")).collect()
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
