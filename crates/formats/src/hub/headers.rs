//! Fetches only the headers of a model's weights, which is enough to describe it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use super::Gatherer;
use super::client::{Client, Failure};
use crate::weight_file::WeightFile;
use crate::{Error, Located, Need, OpenOptions, Progress, Result, gguf, safetensors};

const FIRST_READ: u64 = 64 << 10;
/// No format allows a longer header.
const MOST_READ: u64 = 256 << 20;

impl Gatherer<'_> {
    pub(super) fn gather_headers(
        &self,
        client: &Client<'_>,
        quant: Option<&str>,
        scratch: &Path,
        progress: &mut dyn Progress,
    ) -> Result<Located, Failure> {
        let (names, located) = self.select(quant, Need::Weights, scratch, progress)?;
        for name in &names {
            let (size, path) = (self.remote(name)?.size, scratch.join(name));
            fs::create_dir_all(path.parent().unwrap_or(scratch)).map_err(Error::io("create", &path))?;
            if name.ends_with(".gguf") || name.ends_with(".safetensors") {
                let response = client.file(&self.listing.commit, name, 0)?;
                if !response.status().is_success() {
                    return Err(client.refusal(&response, &format!("file {name}")));
                }
                copy_header(client, response.into_body().into_reader(), size, &path)?;
            } else {
                fs::copy(self.fetch(name, progress)?, &path).map_err(Error::io("write", &path))?;
            }
        }
        Ok(located)
    }
}

/// Makes a file of `size` bytes, and fills ever more of it until its header is whole. If that never
/// happens, whoever opens the file learns why.
fn copy_header(client: &Client<'_>, mut body: impl Read, size: u64, path: &Path) -> Result<(), Failure> {
    let mut file = File::create_new(path).map_err(Error::io("write", path))?;
    file.set_len(size).map_err(Error::io("write", path))?;
    let mut copied = 0;
    while copied < size.min(MOST_READ) {
        let mut piece = vec![0; copied.max(FIRST_READ).min(size - copied) as usize];
        body.read_exact(&mut piece).map_err(|error| client.unreachable(error.into()))?;
        file.write_all(&piece).map_err(Error::io("write", path))?;
        copied += piece.len() as u64;
        if header_len(path).is_ok_and(|len| len as u64 <= copied) {
            break;
        }
    }
    Ok(())
}

fn header_len(path: &Path) -> Result<usize> {
    let file = WeightFile::open(path, OpenOptions { mmap: false })?;
    match path.extension().is_some_and(|extension| extension == "gguf") {
        true => Ok(gguf::Header::read(&file)?.listing.header_len),
        false => Ok(safetensors::read_listing(&file)?.header_len),
    }
}
