//! The frame of saved state: what it is, whose it is, and whether it is whole.
//!
//! | bytes | content |
//! | --- | --- |
//! | 8 | `CHASKIST` |
//! | 4 | the version |
//! | 32 + 16 | an [`Identity`] |
//! | 8 + 4n | a count n, and n words that describe the blocks |
//! | 8 | a checksum of all so far |
//! | any | the blocks |
//! | 8 | a checksum of all so far |
//!
//! Numbers are little-endian, and checksums are XXH3.

use std::io::{self, Read, Write};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::device::Device;
use crate::{Adapters, Error, Model, Result};

const MAGIC: [u8; 8] = *b"CHASKIST";
const VERSION: u32 = 1;

/// All that must be the same for cached cells to mean the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    /// The weights.
    pub model: [u8; 32],
    /// How they are run: their types, RoPE, and the back end's arithmetic and form of blocks.
    pub settings: [u8; 16],
}

impl Identity {
    pub fn of(model: &Model, device: &Device) -> Self {
        let (info, arithmetic) = (model.info(), device.backend().arithmetic());
        let program = info.program();
        let settings =
            format!("{arithmetic} {:?} {:?} {:?}", info.options().quantize, program.ropes, program.cache);
        Self { model: info.files().fingerprint(), settings: xxh3_128(settings.as_bytes()).to_le_bytes() }
    }

    pub fn under(self, adapters: &Adapters) -> Self {
        Self { settings: xxh3_128(&[&self.settings[..], &adapters.digest()].concat()).to_le_bytes(), ..self }
    }
}

pub(super) fn bad(problem: &str) -> Error {
    Error::BadState(problem.into())
}

pub(super) fn damaged() -> Error {
    bad("is damaged")
}

/// The bytes of saved state around its blocks.
pub(super) fn frame_bytes(words: usize) -> usize {
    MAGIC.len() + size_of::<u32>() + size_of::<Identity>() + size_of::<u32>() * words + 3 * size_of::<u64>()
}

pub(crate) struct Writer<W> {
    sink: W,
    hash: Xxh3,
}

impl<W: Write> Writer<W> {
    pub fn begin(sink: W, identity: &Identity, words: &[u32]) -> io::Result<Self> {
        let mut writer = Self { sink, hash: Xxh3::new() };
        let (version, count) = (VERSION.to_le_bytes(), (words.len() as u64).to_le_bytes());
        let words: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        writer
            .write(&[&MAGIC[..], &version, &identity.model, &identity.settings, &count, &words].concat())?;
        writer.write_checksum()?;
        Ok(writer)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        self.sink.write_all(bytes)
    }

    pub fn end(mut self) -> io::Result<()> {
        self.write_checksum()?;
        self.sink.flush()
    }

    fn write_checksum(&mut self) -> io::Result<()> {
        self.write(&self.hash.digest().to_le_bytes())
    }
}

pub(crate) struct Reader<R> {
    source: R,
    hash: Xxh3,
}

impl<R: Read> Reader<R> {
    /// Checks the frame's start, and gives its words.
    pub fn begin(source: R, identity: &Identity) -> Result<(Self, Vec<u32>)> {
        let mut reader = Self { source, hash: Xxh3::new() };
        if reader.array()? != MAGIC {
            return Err(bad("is not Chaski's"));
        }
        let version = u32::from_le_bytes(reader.array()?);
        if version != VERSION {
            return Err(bad(&format!("has version {version}, and only version {VERSION} can be read")));
        }
        let found = Identity { model: reader.array()?, settings: reader.array()? };
        // The count is not trusted yet, so memory grows only as words really arrive.
        let mut words = Vec::new();
        for _ in 0..u64::from_le_bytes(reader.array()?) {
            words.push(u32::from_le_bytes(reader.array()?));
        }
        reader.check_sum()?;
        if found.model != identity.model {
            return Err(bad("belongs to another model"));
        }
        if found.settings != identity.settings {
            return Err(bad(
                "was made with other adapters, or another KV type, quantisation, context, instruction set or version",
            ));
        }
        Ok((reader, words))
    }

    pub fn read(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.source.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => bad("is cut short"),
            _ => Error::io("read the saved state")(error),
        })?;
        self.hash.update(bytes);
        Ok(())
    }

    pub fn check_sum(&mut self) -> Result<()> {
        let expected = self.hash.digest();
        if u64::from_le_bytes(self.array()?) == expected { Ok(()) } else { Err(damaged()) }
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(&mut bytes).map(|()| bytes)
    }
}
