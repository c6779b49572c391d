//! `--dtype`: the names of types, as NumPy, PyTorch, MLX, NCCL and C have them.

use verbcore::group::DataType;

/// One type, or all.
#[derive(Clone, Copy)]
pub struct Types(pub &'static [DataType]);

/// What other libraries put before a type's name.
const NAMESPACES: [&str; 7] = ["torch.", "numpy.", "np.", "mlx.core.", "mx.", "jnp.", "nccl"];
/// What comes before the number of bits, and verbcore's word for it.
const FAMILIES: [(&str, &str); 5] = [("uint", "u"), ("int", "i"), ("bfloat", "bf"), ("float", "f"), ("fp", "f")];

impl Types {
    pub fn parse(text: &str) -> Result<Self, String> {
        let name = own_name(&text.trim().to_ascii_lowercase());
        let one = DataType::ALL.chunks(1).find(|one| one[0].name() == name);
        let names = || DataType::ALL.iter().map(|data_type| data_type.name()).collect::<Vec<_>>().join(", ");
        one.or((name == "all").then_some(DataType::ALL)).map(Self).ok_or_else(|| format!("write {} or all", names()))
    }
}

fn own_name(name: &str) -> String {
    let name = NAMESPACES.iter().find_map(|namespace| name.strip_prefix(namespace)).unwrap_or(name);
    let name = name.strip_suffix("_t").unwrap_or(name);
    // A name with no number means what it does in C and PyTorch.
    let whole = match name {
        "boolean" | "bool_" => "bool",
        "short" => "i16",
        "int" => "i32",
        "long" => "i64",
        "half" => "f16",
        "bfloat" => "bf16",
        "float" | "single" => "f32",
        "double" => "f64",
        "c64" | "cfloat" => "complex64",
        other => other,
    };
    let in_family = |(family, own): &(&str, &str)| Some(format!("{own}{}", whole.strip_prefix(family)?));
    FAMILIES.iter().find_map(in_family).unwrap_or_else(|| whole.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_names() {
        for (names, data_type) in [
            ("f32 F32 float32 Float32 fp32 float torch.float32 np.float32 mx.float32 ncclFloat32", DataType::F32),
            ("f64 float64 FP64 double", DataType::F64),
            ("f16 float16 fp16 half", DataType::F16),
            ("bf16 BF16 bfloat16", DataType::Bf16),
            ("i8 int8 int8_t", DataType::I8),
            ("i32 int32 int", DataType::I32),
            ("u64 uint64 UINT64_T", DataType::U64),
            ("bool Boolean", DataType::Bool),
            ("complex64 c64", DataType::Complex64),
        ] {
            names.split(' ').for_each(|name| assert_eq!(Types::parse(name).unwrap().0, [data_type], "{name}"));
        }
        assert_eq!(Types::parse("ALL").unwrap().0, DataType::ALL);
        for name in ["", "float8", "int128", "uint", "complex128", "torch."] {
            assert!(Types::parse(name).is_err(), "{name}");
        }
    }
}
