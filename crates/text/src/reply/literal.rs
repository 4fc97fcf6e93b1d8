//! Reads a value as JSON, Python or Gemma writes it, and passes it on as compact JSON.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::reader::{Malformed, Reader, Step, Task};

/// Gemma's quote, between which nothing is escaped.
pub(super) const RAW_QUOTE: &str = "<|\"|>";
const MAX_DEPTH: usize = 64;

/// The JSON for a text that is one value and nothing more.
pub(super) fn to_json(text: &str) -> Option<String> {
    let mut reader = Reader::over(text.trim());
    let read = pin!(async move {
        let json = aside(&mut reader).await.ok()?;
        reader.peek().await.is_none().then_some(json)
    });
    match read.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(json) => json,
        Poll::Pending => None,
    }
}

/// Reads a value and returns its JSON, instead of passing it on.
pub(super) async fn aside(reader: &mut Reader) -> Step<String> {
    let in_call = std::mem::take(&mut reader.output.in_call);
    let start = reader.output.early_arguments.len();
    let read = value(reader).await;
    reader.output.in_call = in_call;
    let json = reader.output.early_arguments.split_off(start);
    read.map(|()| json)
}

pub(super) async fn string(reader: &mut Reader) -> Step<String> {
    serde_json::from_str(&aside(reader).await?).map_err(|_| Malformed)
}

pub(super) async fn value(reader: &mut Reader) -> Step {
    nested(reader, 0).await
}

/// Reads a call's arguments: an object, or a string that holds one.
pub(super) async fn arguments(reader: &mut Reader) -> Step {
    reader.skip_space().await;
    if reader.sees("{").await {
        return value(reader).await;
    }
    let json = to_json(&string(reader).await?).filter(|json| json.starts_with('{')).ok_or(Malformed)?;
    reader.arguments(&json);
    Ok(())
}

/// Reads a key and its colon.
pub(super) async fn key(reader: &mut Reader) -> Step<String> {
    reader.skip_space().await;
    let key = match reader.sees_any(&["\"", "'", RAW_QUOTE]).await {
        Some(_) => string(reader).await?,
        None => reader.take_while(|c| !":,{}<\"\n".contains(c)).await?.trim_end().to_owned(),
    };
    reader.expect(":").await?;
    Ok(key)
}

/// Whether the list that ends with `closer` has an item with this `index`. A last comma is allowed.
pub(super) async fn has_item(reader: &mut Reader, index: usize, closer: &str) -> Step<bool> {
    if index > 0 && !reader.eat(",").await {
        return reader.expect(closer).await.map(|()| false);
    }
    Ok(!reader.eat(closer).await)
}

fn nested(reader: &mut Reader, depth: usize) -> Task<'_, Step> {
    Box::pin(async move {
        reader.skip_space().await;
        let (closer, json) = match reader.sees_any(&["{", "[", "(", "\"", "'", RAW_QUOTE]).await {
            _ if depth > MAX_DEPTH => return Err(Malformed),
            Some("{") => ("}", ["{", "}"]),
            Some("[") => ("]", ["[", "]"]),
            Some("(") => (")", ["[", "]"]),
            Some(quote) => return quoted(reader, quote).await,
            None => return word(reader).await,
        };
        reader.next().await?;
        reader.arguments(json[0]);
        let mut index = 0;
        while has_item(reader, index, closer).await? {
            if closer == "}" {
                let key = key(reader).await?;
                reader.key(index, &key);
            } else if index > 0 {
                reader.arguments(",");
            }
            nested(reader, depth + 1).await?;
            index += 1;
        }
        reader.arguments(json[1]);
        Ok(())
    })
}

async fn word(reader: &mut Reader) -> Step {
    let word = reader.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c)).await?;
    reader.arguments(match word.as_str() {
        "true" | "True" => "true",
        "false" | "False" => "false",
        "null" | "None" => "null",
        // As written, so that no digit is lost.
        number if number.parse::<serde_json::Number>().is_ok() => number,
        _ => return Err(Malformed),
    });
    Ok(())
}

async fn quoted(reader: &mut Reader, quote: &str) -> Step {
    reader.eat_here(quote).await;
    reader.arguments("\"");
    while let Some(c) = reader.next_before(&[quote]).await? {
        let c = if c == '\\' && quote != RAW_QUOTE { escape(reader).await } else { c };
        reader.string_part(c);
    }
    reader.arguments("\"");
    Ok(())
}

/// What follows a backslash. As in Python, one that starts no escape stands for itself.
async fn escape(reader: &mut Reader) -> char {
    let start = reader.at;
    let escaped = match reader.next().await {
        Ok(c @ ('"' | '\'' | '\\' | '/')) => Some(c),
        Ok('b') => Some('\x08'),
        Ok('f') => Some('\x0C'),
        Ok('n') => Some('\n'),
        Ok('r') => Some('\r'),
        Ok('t') => Some('\t'),
        Ok('x') => hex(reader, 2).await.and_then(char::from_u32),
        Ok('u') => utf16(reader).await,
        Ok('U') => hex(reader, 8).await.and_then(char::from_u32),
        _ => None,
    };
    escaped.unwrap_or_else(|| {
        reader.at = start;
        '\\'
    })
}

async fn utf16(reader: &mut Reader) -> Option<char> {
    let mut units = vec![hex(reader, 4).await? as u16];
    if (0xD800..0xDC00).contains(&units[0]) && reader.eat_here("\\u").await {
        units.push(hex(reader, 4).await? as u16);
    }
    char::decode_utf16(units).next()?.ok()
}

async fn hex(reader: &mut Reader, digits: usize) -> Option<u32> {
    let mut code = 0;
    for _ in 0..digits {
        code = code << 4 | reader.next().await.ok()?.to_digit(16)?;
    }
    Some(code)
}
