//! GGUF: a header of metadata and tensor descriptions, then the aligned tensors.

mod header;
mod reader;
mod split;
mod writer;

use std::path::Path;

pub(crate) use self::header::Header;
pub use self::split::ShardName;
pub(crate) use self::split::open;
pub use self::writer::{GgufWriter, WriteOptions};
use crate::{Error, Metadata, Result};

const MAGIC: &[u8; 4] = b"GGUF";
const STRING_TYPE: u32 = 8;
const ARRAY_TYPE: u32 = 9;
const MAX_DIMENSIONS: usize = 4;

/// The boundary that tensors start on. The specification asks for a multiple of 8, and ggml for a power of two.
fn alignment(metadata: &Metadata, path: &Path) -> Result<usize> {
    match metadata.get::<u32>("general.alignment").map_err(|error| Error::damaged(path, error))? {
        None => Ok(32),
        Some(bytes @ 1..) if bytes.is_multiple_of(8) || bytes.is_power_of_two() => Ok(bytes as usize),
        Some(bytes) => {
            Err(Error::damaged(path, format!("general.alignment is {bytes}, not a positive multiple of 8")))
        }
    }
}

/// A fixed-size value as GGUF stores it.
trait Scalar: Sized {
    fn decode(bytes: &[u8]) -> Self;
    fn encode(&self, out: &mut Vec<u8>);
}

macro_rules! little_endian {
    ($($type:ty),*) => {$(
        impl Scalar for $type {
            fn decode(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().expect("the caller passes one value"))
            }

            fn encode(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}
little_endian!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl Scalar for bool {
    fn decode(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}
