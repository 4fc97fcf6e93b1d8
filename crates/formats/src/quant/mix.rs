//! The names of whole files' quantisations.

use std::{fmt, str::FromStr};

use super::WeightType;

macro_rules! mixes {
    ($($name:ident = $main:ident, $file_type:literal;)*) => {
        /// A way to quantise a model: one type for most matrices, and finer ones for those that
        /// matter most. The names are llama.cpp's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types, missing_docs)]
        pub enum Mix {
            $($name,)*
        }

        impl Mix {
            /// Every mix that Chaski writes.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The name that GGUF tools use.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// The type of most matrices.
            pub const fn main_type(self) -> WeightType {
                match self {
                    $(Self::$name => WeightType::$main,)*
                }
            }

            /// Its number in `general.file_type`.
            pub const fn file_type(self) -> u32 {
                match self {
                    $(Self::$name => $file_type,)*
                }
            }
        }
    };
}

mixes! {
    F32 = F32, 0;
    F16 = F16, 1;
    BF16 = BF16, 32;
    Q8_0 = Q8_0, 7;
    Q6_K = Q6_K, 18;
    Q5_K_M = Q5_K, 17;
    Q5_K_S = Q5_K, 16;
    Q5_1 = Q5_1, 9;
    Q5_0 = Q5_0, 8;
    Q4_K_M = Q4_K, 15;
    Q4_K_S = Q4_K, 14;
    Q4_1 = Q4_1, 3;
    Q4_0 = Q4_0, 2;
    IQ4_NL = IQ4_NL, 25;
    IQ4_XS = IQ4_XS, 30;
}

impl Mix {
    /// The names of them all, for a message.
    pub fn choices() -> String {
        Self::ALL.iter().map(|mix| mix.name()).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is not one of [`Mix::ALL`].
#[derive(Debug, thiserror::Error)]
#[error("Chaski cannot convert weights to {0}; the choices are {choices}", choices = Mix::choices())]
pub struct UnknownMix(String);

impl FromStr for Mix {
    type Err = UnknownMix;

    /// Case does not matter, and `Q4_K` means `Q4_K_M`.
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_named = |mix: &&Self| {
            [mix.name(), mix.name().trim_end_matches("_M")].iter().any(|own| own.eq_ignore_ascii_case(name))
        };
        Self::ALL.iter().find(is_named).copied().ok_or_else(|| UnknownMix(name.to_owned()))
    }
}
