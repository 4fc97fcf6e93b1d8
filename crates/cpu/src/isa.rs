//! Choosing an instruction set at run time.

use std::{env, fmt};

use crate::simd::{self, Simd};

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa {
    name: &'static str,
    pub(crate) token: Token,
    /// Whether products of narrow weights are paired; see `matrix::pairing`.
    pub(crate) pairs: bool,
    bf16: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    Portable(simd::Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(simd::Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(simd::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(simd::Neon<false>),
    #[cfg(target_arch = "aarch64")]
    NeonI8mm(simd::Neon<true>),
}

/// Compiles `$body` once for each instruction set, and runs the one for `$isa`.
macro_rules! with_simd {
    ($isa:expr, |$simd:ident| $body:expr) => {
        $crate::isa::with_simd!($isa, $simd, $body, Portable: all(),
            Avx2: target_arch = "x86_64", AvxVnni: target_arch = "x86_64", Avx512: target_arch = "x86_64",
            Neon: target_arch = "aarch64", NeonI8mm: target_arch = "aarch64")
    };
    ($isa:expr, $simd:ident, $body:expr, $($token:ident: $where:meta),*) => {
        match $isa.token {$(
            #[cfg($where)]
            $crate::isa::Token::$token($simd) => $crate::simd::Simd::enter(
                $simd,
                #[inline(always)]
                || $body,
            ),
        )*}
    };
}
pub(crate) use with_simd;

/// `CHASKI_ISA` names something that this processor cannot run.
#[derive(Debug, thiserror::Error)]
#[error("CHASKI_ISA is {asked:?}, but this processor runs only {available}")]
pub struct IsaError {
    asked: String,
    available: String,
}

impl Isa {
    /// Every one that this processor runs, the fastest first.
    pub fn available() -> Vec<Self> {
        let plain = |name, token| Self { name, token, pairs: false, bf16: false };
        let mut found = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            if let Some(token) = simd::Avx512::detect().map(Token::Avx512) {
                found.push(plain("avx512", token));
                found.push(Self { pairs: true, ..plain("avx512-paired", token) });
                if simd::Avx512::has_bf16() {
                    found.push(Self { pairs: true, bf16: true, ..plain("avx512-bf16", token) });
                }
                // AMD's cores add on pipes that cannot multiply, and multiply bf16 twice as fast as
                // f32. Intel's do neither.
                if simd::Avx512::is_amd() {
                    found.reverse();
                }
            }
            found.extend(simd::Avx2::detect().map(|simd| plain("avx-vnni", Token::AvxVnni(simd))));
            found.extend(simd::Avx2::detect().map(|simd| plain("avx2", Token::Avx2(simd))));
        }
        #[cfg(target_arch = "aarch64")]
        {
            found.extend(simd::Neon::detect().map(|simd| plain("neon-i8mm", Token::NeonI8mm(simd))));
            found.extend(simd::Neon::detect().map(|simd| plain("neon", Token::Neon(simd))));
        }
        found.push(plain("portable", Token::Portable(simd::Portable)));
        found
    }

    /// The one that `CHASKI_ISA` names, or else the fastest.
    pub fn detect() -> Result<Self, IsaError> {
        let asked = env::var_os("CHASKI_ISA").unwrap_or_default().to_string_lossy().trim().to_owned();
        let all = Self::available();
        let named = all.iter().find(|isa| asked.is_empty() || isa.name.eq_ignore_ascii_case(&asked));
        named.copied().ok_or_else(|| IsaError {
            asked,
            available: all.iter().map(|isa| isa.name).collect::<Vec<_>>().join(", "),
        })
    }

    /// What `CHASKI_ISA` calls it.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether the inputs of products with BF16 weights are rounded to that type too.
    pub fn rounds_to_bf16(self) -> bool {
        self.bf16
    }

    /// The same, but with every product of floats in f32.
    pub fn in_f32(self) -> Self {
        if self.bf16 { Self { name: "avx512-paired", bf16: false, ..self } } else { self }
    }

    /// 32-bit lanes in a vector.
    pub(crate) fn lanes(self) -> usize {
        with_simd!(self, |simd| simd.lanes())
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
