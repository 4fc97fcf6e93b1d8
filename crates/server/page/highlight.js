// Colours the comments, strings, numbers and keywords that most languages share.

import { element } from "./dom.js";

const KEYWORDS = `as async await break case catch class const continue def default defer del do done elif
  else enum except export extends false False fi finally fn for from func function if impl import in
  interface lambda let loop match mod mut new nil None not null package pass private pub public raise
  return self static struct switch then this throw trait true True try type use var void while with yield`;
const HASH_COMMENTS = /^(py|python|sh|bash|zsh|shell|ruby|rb|r|perl|ya?ml|toml|dockerfile|make(file)?)$/;
const PLAIN = /^(|text|txt|plaintext|markdown|md|html|xml|diff|console)$/;

export function highlight(code, language) {
  if (PLAIN.test(language)) return [code];
  const comment = HASH_COMMENTS.test(language) ? /(?<!\S)#.*/ : /(?<!:)\/\/.*|\/\*[^]*?(?:\*\/|$)/;
  // In Rust a lone quote starts a lifetime.
  const quoted = /^(rs|rust)$/.test(language) ? /'\\?.'/ : /'(?:\\.|[^'\\\n])*'/;
  const kinds = {
    comment: comment.source,
    string: `${/"""[^]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"|`[^`]*`/.source}|${quoted.source}`,
    number: /\b\d[\w.]*/.source,
    keyword: `\\b(?:${KEYWORDS.split(/\s+/).join("|")})\\b`,
  };
  const pattern = Object.entries(kinds).map(([kind, source]) => `(?<${kind}>${source})`).join("|");
  const nodes = [];
  let at = 0;
  for (const match of code.matchAll(new RegExp(pattern, "g"))) {
    const className = Object.keys(kinds).find((kind) => match.groups[kind]);
    nodes.push(code.slice(at, match.index), element("span", { className }, [match[0]]));
    at = match.index + match[0].length;
  }
  return [...nodes, code.slice(at)];
}
