//! Saving a context's sequences, and restoring them.
//!
//! The frame's words are the kind of part and the count of sequences, and for each sequence its id,
//! length, count of encoder cells, first held cell in each group, tokens and positions, and a
//! [`Source`] for each of its pieces.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use super::decode::MAX_POSITION;
use super::state_file::{Identity, Reader, Writer, bad, damaged, frame_bytes};
use super::{Context, SequenceId, Track};
use crate::cache::{Piece, Sequence, Store};
use crate::error::require;
use crate::{Error, Result};

/// What is saved, and on restoring, where it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatePart {
    /// Every sequence. Restoring removes all others.
    All,
    /// One sequence, which may be restored under another id.
    Sequence(SequenceId),
    /// Only a sequence's windows and recurrent state. Restoring takes a sequence that still starts
    /// with the same tokens back to that point.
    Recent(SequenceId),
}

impl StatePart {
    const NAMES: [&str; 3] = ["a whole context", "one sequence", "the recent part of a sequence"];

    fn kind(self) -> u32 {
        match self {
            Self::All => 0,
            Self::Sequence(_) => 1,
            Self::Recent(_) => 2,
        }
    }
}

/// Where a piece's cells come from: one of these two, or the index of an earlier sequence that
/// shares the block.
type Source = u32;
const IN_FILE: Source = Source::MAX;
const IN_CONTEXT: Source = Source::MAX - 1;

/// What a save will write.
struct Contents<'a> {
    words: Vec<u32>,
    pieces: Vec<(&'a Sequence, Piece)>,
}

impl Context {
    /// The exact size of a part's saved state, in bytes.
    pub fn state_size(&self, part: StatePart) -> Result<usize> {
        let Contents { words, pieces } = self.contents(part)?;
        Ok(frame_bytes(words.len()) + pieces.iter().map(|(_, piece)| self.piece_bytes(piece)).sum::<usize>())
    }

    /// A part's state, with its tokens. Samplers and the last batch's results are not in it.
    pub fn state_bytes(&self, part: StatePart) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.state_size(part)?);
        self.write_state(part, &mut bytes).map(|()| bytes)
    }

    /// Writes what [`Self::state_bytes`] gives, a block at a time.
    pub fn write_state(&self, part: StatePart, sink: impl Write) -> Result<()> {
        self.write_contents(&self.contents(part)?, sink, "write the state")
    }

    /// Saves a part to a file that only its owner can read. Whatever happens meanwhile, the path
    /// holds the old file or the new one, whole.
    pub fn save_state(&self, part: StatePart, path: impl AsRef<Path>) -> Result<()> {
        let (path, contents) = (path.as_ref(), self.contents(part)?);
        let action = &format!("write {}", path.display());
        let draft = tempfile::Builder::new().suffix(".draft").tempfile_in(path.with_file_name("."));
        let draft = draft.map_err(Error::io(action))?;
        self.write_contents(&contents, BufWriter::new(draft.as_file()), action)?;
        draft.as_file().sync_all().map_err(Error::io(action))?;
        draft.persist(path).map(drop).map_err(io::Error::from).map_err(Error::io(action))
    }

    /// Restores a part from a file. See [`Self::read_state`].
    pub fn load_state(&mut self, part: StatePart, path: impl AsRef<Path>) -> Result<()> {
        let file = File::open(&path).map_err(Error::io(format!("read {}", path.as_ref().display())))?;
        self.read_state(part, BufReader::new(file)).map_err(|error| match error {
            Error::BadState(problem) => Error::BadState(format!("in {} {problem}", path.as_ref().display())),
            other => other,
        })
    }

    /// Restores a part from bytes or any reader. State that is cut, damaged or another model's is
    /// refused, and changes nothing.
    pub fn read_state(&mut self, part: StatePart, source: impl Read) -> Result<()> {
        let mut read = Vec::new();
        let result = self.read_tracks(part, source, &mut read);
        if result.is_ok() && part == StatePart::All {
            self.clear();
        }
        for (id, track) in read {
            match result {
                Ok(()) => self.replace(id, Some(track)),
                Err(_) => self.blocks.release(track.sequence),
            }
        }
        self.blocks.free_spares();
        result
    }

    fn identity(&self) -> Identity {
        Identity::of(&self.model, &self.blocks.store).under(&self.adapters)
    }

    fn piece_bytes(&self, piece: &Piece) -> usize {
        self.blocks.store.cell_bytes(piece.kind) * piece.cells.len()
    }

    fn contents(&self, part: StatePart) -> Result<Contents<'_>> {
        let mut tracks: Vec<_> = self.tracks.iter().collect();
        if let StatePart::Sequence(id) | StatePart::Recent(id) = part {
            tracks.retain(|(other, _)| **other == id);
            require!(!tracks.is_empty(), "there is no sequence {id}");
        }
        for (id, track) in &tracks {
            require!(
                track.is_under(&self.adapters),
                "sequence {id} was computed with other adapters than the context has now"
            );
        }
        // Of those that share a page, the longest holds most of it.
        tracks.sort_by_key(|(_, track)| std::cmp::Reverse(track.sequence.len()));
        let mut contents = Contents { words: vec![part.kind(), tracks.len() as u32], pieces: Vec::new() };
        for (index, &(&id, Track { sequence, positions, .. })) in tracks.iter().enumerate() {
            contents.words.extend([id, sequence.len() as u32, sequence.encoder_cells() as u32]);
            contents.words.extend(sequence.held_from().iter().map(|&cell| cell as u32));
            contents.words.extend(sequence.tokens().iter().chain(positions));
            for piece in self.blocks.pieces(sequence) {
                let shares = |(_, Track { sequence: other, .. }): &(_, &Track)| {
                    self.blocks.holds(other, &piece) && other.block(&piece) == sequence.block(&piece)
                };
                let source = match tracks[..index].iter().position(shares) {
                    Some(earlier) => earlier as Source,
                    None if matches!(part, StatePart::Recent(_)) && !self.blocks.is_passing(&piece) => {
                        IN_CONTEXT
                    }
                    None => IN_FILE,
                };
                contents.words.push(source);
                contents.pieces.extend((source == IN_FILE).then_some((sequence, piece)));
            }
        }
        Ok(contents)
    }

    fn write_contents(&self, contents: &Contents, sink: impl Write, action: &str) -> Result<()> {
        let mut writer = Writer::begin(sink, &self.identity(), &contents.words).map_err(Error::io(action))?;
        let mut bytes = Vec::new();
        for (sequence, piece) in &contents.pieces {
            bytes.resize(self.piece_bytes(piece), 0);
            self.blocks.store.backend().read(
                piece.kind,
                sequence.block(piece),
                piece.cells_in_block(),
                &mut bytes,
            )?;
            writer.write(&bytes).map_err(Error::io(action))?;
        }
        writer.end().map_err(Error::io(action))
    }

    /// Leaves in `read` every track that it began, even on failure.
    fn read_tracks(
        &mut self,
        part: StatePart,
        source: impl Read,
        read: &mut Vec<(SequenceId, Track)>,
    ) -> Result<()> {
        let (mut reader, words) = Reader::begin(source, &self.identity())?;
        let mut words = &words[..];
        let [kind, count] = take_array(&mut words)?;
        if kind != part.kind() {
            let found = StatePart::NAMES.get(kind as usize).ok_or_else(damaged)?;
            return Err(bad(&format!("holds {found}, not {}", StatePart::NAMES[part.kind() as usize])));
        }
        let target = if let StatePart::Sequence(id) | StatePart::Recent(id) = part { Some(id) } else { None };
        let others = target.map_or(0, |id| self.sequences().filter(|&other| other != id).count());
        self.limit_cache(others + count as usize)?;
        // The old state stays until the new one has proved whole.
        self.blocks.limit = self.blocks.limit.saturating_add(self.blocks.live_bytes());

        let mut bytes = Vec::new();
        for _ in 0..count {
            let (id, track) = self.read_outline(&mut words)?;
            let id = target.unwrap_or(id);
            read.push((id, track));
            let ((_, Track { sequence, positions, .. }), earlier) =
                read.split_last_mut().expect("it was just added");
            let current = self.tracks.get(&id).filter(|current| {
                current.sequence.tokens().starts_with(sequence.tokens())
                    && current.positions.starts_with(positions)
                    && current.is_under(&self.adapters)
            });
            for piece in self.blocks.pieces(sequence) {
                let holder = match take_array(&mut words)? {
                    [IN_FILE] => {
                        bytes.resize(self.piece_bytes(&piece), 0);
                        reader.read(&mut bytes)?;
                        let block = self.blocks.attach(sequence, &piece)?;
                        self.blocks.store.backend_mut().write(
                            piece.kind,
                            block,
                            piece.cells_in_block(),
                            &bytes,
                        )?;
                        continue;
                    }
                    [IN_CONTEXT] => {
                        current.ok_or_else(|| bad("is of tokens that the sequence does not start with"))?
                    }
                    [index] => &earlier.get(index as usize).ok_or_else(damaged)?.1,
                };
                if !self.blocks.holds(&holder.sequence, &piece) {
                    return Err(damaged());
                }
                self.blocks.share(sequence, &piece, &holder.sequence);
            }
        }
        reader.check_sum()
    }

    fn read_outline(&self, words: &mut &[u32]) -> Result<(SequenceId, Track)> {
        let [id, len, encoder_cells] = take_array(words)?;
        let (longest, context) = (len.max(encoder_cells) as usize, self.sequence_context);
        if longest > context {
            return Err(bad(&format!("has a sequence of {longest} tokens, and the context holds {context}")));
        }
        let groups = self.model.info().program().cache.groups.len();
        let held_from = take(words, groups)?.iter().map(|&cell| cell as usize).collect();
        let (tokens, positions) = (take(words, len as usize)?.to_vec(), take(words, len as usize)?.to_vec());
        let rising = positions.iter().chain([&MAX_POSITION]).is_sorted_by(|a, b| a < b);
        let sequence = self.blocks.outline(tokens, encoder_cells as usize, held_from).filter(|_| rising);
        Ok((
            id,
            Track {
                sequence: sequence.ok_or_else(damaged)?,
                positions,
                adapted: Some(self.adapters.digest()),
            },
        ))
    }
}

fn take<'a>(words: &mut &'a [u32], count: usize) -> Result<&'a [u32]> {
    words.split_off(..count).ok_or_else(damaged)
}

fn take_array<const N: usize>(words: &mut &[u32]) -> Result<[u32; N]> {
    take(words, N)?.try_into().map_err(|_| damaged())
}
