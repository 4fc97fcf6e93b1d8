//! The lines of a batch's input, read as a stream however the file was saved.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::Path;

use anyhow::{Result, ensure};
use chaski_server::limits::BODY_BYTES;
use encoding_rs_io::DecodeReaderBytesBuilder;
use xxhash_rust::xxh3::xxh3_64;

/// An input that can be read several times.
pub struct Input(File);

pub struct Line {
    /// From 1, as an editor counts.
    pub number: usize,
    /// Or what keeps it from being read.
    pub text: Result<String, String>,
}

impl Line {
    pub fn digest(&self) -> u64 {
        xxh3_64(self.text.as_deref().unwrap_or_default().as_bytes())
    }
}

impl Input {
    /// A pipe, or standard input for `-`, is first copied to a nameless temporary file.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut pipe: Box<dyn io::Read> = match path == Path::new("-") {
            true => Box::new(io::stdin()),
            false if path.is_file() => return File::open(path).map(Self),
            false => Box::new(File::open(path)?),
        };
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut pipe, &mut copy)?;
        Ok(Self(copy))
    }

    /// Counts its lines. A JSON list is refused, since its last item alone would pass for a line.
    pub fn count(&mut self) -> Result<u64> {
        let (mut count, mut opens_list, mut closes_list) = (0, false, false);
        for line in self.lines()? {
            let text = line?.text.unwrap_or_default();
            opens_list |= count == 0 && text.starts_with('[');
            (count, closes_list) = (count + 1, text.ends_with(']'));
        }
        ensure!(
            !(opens_list && closes_list),
            "it is a JSON list: give a request on each line, as `jq -c '.[]'` does"
        );
        Ok(count)
    }

    /// The lines that are not blank, from the start.
    pub fn lines(&mut self) -> io::Result<impl Iterator<Item = io::Result<Line>>> {
        self.0.rewind()?;
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(&self.0);
        let (mut reader, mut number) = (BufReader::new(decoded), 0);
        let lines = std::iter::from_fn(move || {
            number += 1;
            let line = |bytes: Vec<u8>| Line { number, text: text(&bytes) };
            read_line(&mut reader).transpose().map(|bytes| bytes.map(line))
        });
        Ok(lines.filter(|line| !matches!(line, Ok(Line { text: Ok(text), .. }) if text.is_empty())))
    }
}

fn text(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > BODY_BYTES {
        return Err(format!("the line is over the limit of {BODY_BYTES} bytes"));
    }
    let text = str::from_utf8(bytes).map_err(|error| format!("the line is not UTF-8: {error}"))?;
    // Files that were joined with `cat` have byte-order marks in the middle too.
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

/// The bytes up to LF, CRLF or CR. Of a line past the limit, only enough is kept to show that.
fn read_line(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    loop {
        let buffer = reader.fill_buf()?;
        if buffer.is_empty() {
            return Ok(Some(line).filter(|line| !line.is_empty()));
        }
        let length = buffer.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(buffer.len());
        if line.len() <= BODY_BYTES {
            line.extend_from_slice(&buffer[..length]);
        }
        let end = buffer.get(length).copied();
        reader.consume(length + usize::from(end.is_some()));
        if end == Some(b'\r') && reader.fill_buf()?.starts_with(b"\n") {
            reader.consume(1);
        }
        if end.is_some() {
            return Ok(Some(line));
        }
    }
}
