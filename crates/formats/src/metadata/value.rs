//! The values that GGUF metadata can hold.

use std::fmt;

use serde::{Serialize, Serializer};

/// Many strings in one allocation, as a vocabulary holds hundreds of thousands.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Strings {
    text: String,
    ends: Vec<usize>,
}

impl Strings {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The string at `index`.
    pub fn get(&self, index: usize) -> Option<&str> {
        (index < self.len()).then(|| &self[index])
    }

    /// The strings in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + DoubleEndedIterator + Clone {
        (0..self.len()).map(|index| &self[index])
    }

    /// Adds one at the end.
    pub fn push(&mut self, string: &str) {
        self.text.push_str(string);
        self.ends.push(self.text.len());
    }
}

impl std::ops::Index<usize> for Strings {
    type Output = str;

    fn index(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.text[start..self.ends[index]]
    }
}

impl<S: AsRef<str>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(items: I) -> Self {
        let mut strings = Self::default();
        items.into_iter().for_each(|item| strings.push(item.as_ref()));
        strings
    }
}

impl fmt::Debug for Strings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for Strings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

/// Calls `$then!` with GGUF's fixed-size types: the variant, the Rust type and the id in a file.
macro_rules! with_scalar_types {
    ($then:ident) => {
        $then! {
            U8 u8 = 0, I8 i8 = 1, U16 u16 = 2, I16 i16 = 3, U32 u32 = 4, I32 i32 = 5, F32 f32 = 6,
            Bool bool = 7, U64 u64 = 10, I64 i64 = 11, F64 f64 = 12
        }
    };
}
pub(crate) use with_scalar_types;

macro_rules! define_values {
    ($($variant:ident $type:ident = $id:literal),*) => {
        /// One metadata value, in the type that the file gave it. Serialises as the plain value.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[allow(missing_docs)]
        pub enum Value {
            $($variant($type),)*
            String(String),
            Array(Array),
        }

        /// A list of values of one type.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[allow(missing_docs)]
        pub enum Array {
            $($variant(Vec<$type>),)*
            String(Strings),
            Array(Vec<Array>),
        }

        impl Array {
            /// How many elements it has.
            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(items) => items.len(),)*
                    Self::String(items) => items.len(),
                    Self::Array(items) => items.len(),
                }
            }

            /// The name of its elements' type, such as `u32` or `string`.
            pub fn element_type(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($type),)*
                    Self::String(_) => "string",
                    Self::Array(_) => "array",
                }
            }

            /// A copy of the element at `index`.
            pub fn get(&self, index: usize) -> Option<Value> {
                match self {
                    $(Self::$variant(items) => items.get(index).copied().map(Value::$variant),)*
                    Self::String(items) => items.get(index).map(Value::from),
                    Self::Array(items) => items.get(index).cloned().map(Value::Array),
                }
            }
        }

        /// Scalars and strings as they are; an array as its type and length, such as `[string; 49152]`.
        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant(value) => value.fmt(f),)*
                    Self::String(text) => text.fmt(f),
                    Self::Array(array) => write!(f, "[{}; {}]", array.element_type(), array.len()),
                }
            }
        }

        $(
            impl From<$type> for Value {
                fn from(value: $type) -> Self {
                    Self::$variant(value)
                }
            }

            impl From<Vec<$type>> for Value {
                fn from(items: Vec<$type>) -> Self {
                    Self::Array(Array::$variant(items))
                }
            }
        )*
    };
}
with_scalar_types!(define_values);

impl Array {
    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl From<Strings> for Value {
    fn from(items: Strings) -> Self {
        Self::Array(Array::String(items))
    }
}

impl From<Vec<&str>> for Value {
    fn from(items: Vec<&str>) -> Self {
        Strings::from_iter(items).into()
    }
}

impl From<Vec<String>> for Value {
    fn from(items: Vec<String>) -> Self {
        Strings::from_iter(items).into()
    }
}
