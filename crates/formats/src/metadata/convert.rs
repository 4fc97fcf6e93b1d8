//! Reading a value as the type that the caller wants, whatever width its writer chose.

use super::{Array, Strings, Value};

/// A type that [`Metadata::get`](super::Metadata::get) can return.
pub trait FromValue<'a>: Sized {
    /// What the value should have been, to follow "is 3.5, not ".
    fn expected() -> String;

    /// The value as this type, if it is one.
    fn from_value(value: &'a Value) -> Option<Self>;
}

fn integer(value: &Value) -> Option<i128> {
    Some(match *value {
        Value::U8(n) => n.into(),
        Value::I8(n) => n.into(),
        Value::U16(n) => n.into(),
        Value::I16(n) => n.into(),
        Value::U32(n) => n.into(),
        Value::I32(n) => n.into(),
        Value::U64(n) => n.into(),
        Value::I64(n) => n.into(),
        _ => return None,
    })
}

fn float(value: &Value) -> Option<f64> {
    match *value {
        Value::F32(x) => Some(x.into()),
        Value::F64(x) => Some(x),
        _ => integer(value).map(|n| n as f64),
    }
}

macro_rules! from_value {
    ($type:ty, $expected:expr, |$value:ident| $convert:expr) => {
        impl<'a> FromValue<'a> for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn from_value($value: &'a Value) -> Option<Self> {
                $convert
            }
        }
    };
}

macro_rules! integers_from_value {
    ($($type:ty),*) => {$(
        from_value!($type, format!("a whole number from {} to {}", <$type>::MIN, <$type>::MAX), |value| {
            integer(value)?.try_into().ok()
        });
    )*};
}

integers_from_value!(u8, i8, u16, i16, u32, i32, u64, i64, usize);
from_value!(f32, "a number", |value| float(value).map(|x| x as f32));
from_value!(f64, "a number", |value| float(value));
from_value!(bool, "true or false", |value| match value {
    Value::Bool(flag) => Some(*flag),
    _ => integer(value).filter(|n| matches!(n, 0 | 1)).map(|n| n == 1),
});
from_value!(&'a Value, "a value", |value| Some(value));
from_value!(&'a str, "a string", |value| match value {
    Value::String(text) => Some(text),
    _ => None,
});
from_value!(String, "a string", |value| <&str>::from_value(value).map(str::to_owned));
from_value!(&'a Array, "an array", |value| match value {
    Value::Array(array) => Some(array),
    _ => None,
});
from_value!(&'a Strings, "an array of strings", |value| match value {
    Value::Array(Array::String(strings)) => Some(strings),
    _ => None,
});

impl<'a, T: for<'element> FromValue<'element>> FromValue<'a> for Vec<T> {
    fn expected() -> String {
        format!("an array in which each element is {}", T::expected())
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        let array = <&Array>::from_value(value)?;
        (0..array.len()).map(|index| T::from_value(&array.get(index)?)).collect()
    }
}
