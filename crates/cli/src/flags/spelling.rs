//! llama.cpp writes some long flags with one dash, as in `-np 4`.

use std::ffi::OsString;

use clap::{Arg, Command};

/// Gives a second dash to each word that has one before the name of a long flag or of its alias.
/// Flags' values and the words after `--` stay as they are.
pub fn respell(mut root: Command, words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    root.build();
    let mut command = &root;
    let mut words = words.into_iter();
    let mut respelled: Vec<OsString> = words.next().into_iter().collect();
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let name = text.trim_start_matches('-');
        let flag = find_flag(command, name.split_once('=').map_or(name, |(name, _)| name))
            .filter(|_| text.starts_with('-'));
        let value_follows = flag.is_some_and(needs_value) && !name.contains('=');
        let lacks_dash =
            flag.is_some() && !text.starts_with("--") && name.split('=').next().unwrap_or("").len() > 1;
        let verbatim = if text == "--" { usize::MAX } else { value_follows.into() };
        command = command.find_subcommand(&word).unwrap_or(command);
        respelled.push(if lacks_dash { format!("-{text}").into() } else { word });
        respelled.extend(words.by_ref().take(verbatim));
    }
    respelled
}

fn find_flag<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| {
        flag.get_long() == Some(name)
            || flag.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
            || flag.get_short().is_some_and(|short| name.chars().eq([short]))
    })
}

fn needs_value(flag: &Arg) -> bool {
    flag.get_num_args().is_some_and(|count| count.min_values() > 0)
}
