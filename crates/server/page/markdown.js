// The Markdown that models write, as DOM nodes. HTML stays text and an image becomes a link.

import { copyButton, element } from "./dom.js";
import { highlight } from "./highlight.js";

const MAX_DEPTH = 12;
const FENCE = /^( *)(`{3,}(?!.*`)|~{3,}) *([\w+#.-]*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;

// Spans are bounded so that a reply full of unclosed marks still renders in linear time.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]*\)){1,2000})(?: "[^"]*")?\)/,
    /(?<url>https?:\/\/[^\s<>]*[^\s<>.,;:!?'")\]*])/,
    /\*\*(?<strong>[^\s].{0,999}?)(?<!\s)\*\*(?!\*)/,
    /(?<!\w)__(?<underscored>[^\s_].{0,999}?)(?<!\s)__(?!\w)/,
    /~~(?<del>\S.{0,999}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_].{0,999}?)(?<![\s*])\k<mark>(?![\w*])/,
  ].map((part) => part.source).join("|"),
  "gs",
);

function link(target, children, source) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return source;
  return element("a", { href: target, title: target, target: "_blank", rel: "noopener noreferrer" }, children);
}

function span(match, depth) {
  const { escaped, code, label, target, url, strong, underscored, del, em } = match.groups;
  if (escaped) return escaped;
  if (code) return element("code", {}, [code]);
  if (target) return link(target, inline(label || target, depth + 1), match[0]);
  if (url) return link(url, [url]);
  const tag = del ? "del" : em ? "em" : "strong";
  return element(tag, {}, inline(strong ?? underscored ?? del ?? em, depth + 1));
}

function inline(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.push(text.slice(at, match.index), span(match, depth));
    at = match.index + match[0].length;
  }
  return [...nodes, text.slice(at)];
}

const indentOf = (line) => line.search(/[^ ]|$/);
const dedent = (line, most) => line.slice(Math.min(most, indentOf(line)));
const isTable = (lines, at) => lines[at].includes("|") && TABLE_RULE.test(lines[at + 1] ?? "");

/** The index of the first line from `at` on that fails `test`. */
function skipWhile(lines, at, test) {
  while (at < lines.length && test(lines[at], at)) at += 1;
  return at;
}

// Each reader below returns its node and the index of the line after it.

function fence(lines, at) {
  const [, indent, marks, name] = FENCE.exec(lines[at]);
  const closes = (line) => line.trim().startsWith(marks) && /^[\s`~]*$/.test(line);
  const end = skipWhile(lines, at + 1, (line) => !closes(line));
  const code = lines.slice(at + 1, end).map((line) => dedent(line, indent.length)).join("\n");
  const bar = element("div", {}, [element("span", {}, [name]), copyButton(() => code)]);
  const body = element("pre", {}, [element("code", {}, highlight(code, name.toLowerCase()))]);
  return [element("div", { className: "code" }, [bar, body]), end + 1];
}

function list(lines, at, depth) {
  const [, indent, number] = ITEM.exec(lines[at]);
  const node = number ? element("ol", { start: Number(number) }) : element("ul");
  for (let item; (item = ITEM.exec(lines[at] ?? "")) && !item[2] === !number; ) {
    const end = skipWhile(lines, at + 1, (line) => !line.trim() || indentOf(line) > indent.length + 1);
    const rest = lines.slice(at + 1, end).map((line) => dedent(line, item[0].length));
    node.append(element("li", {}, blocks([lines[at].slice(item[0].length), ...rest], depth + 1)));
    at = end;
  }
  return [node, at];
}

function table(lines, at) {
  const cells = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim());
  const aligns = cells(lines[at + 1]).map((rule) => (/^:.*:$/.test(rule) ? "center" : /:$/.test(rule) ? "right" : ""));
  const row = (line, tag) =>
    element("tr", {}, cells(line).map((cell, column) => element(tag, { className: aligns[column] ?? "" }, inline(cell))));
  const end = skipWhile(lines, at + 2, (line) => line.includes("|"));
  const rows = [row(lines[at], "th"), ...lines.slice(at + 2, end).map((line) => row(line, "td"))];
  return [element("div", { className: "table" }, [element("table", {}, rows)]), end];
}

function quote(lines, at, depth) {
  const end = skipWhile(lines, at, (line) => QUOTE.test(line));
  const quoted = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return [element("blockquote", {}, blocks(quoted, depth + 1)), end];
}

function heading(lines, at) {
  const [, marks, text] = HEADING.exec(lines[at]);
  return [element(`h${marks.length}`, {}, inline(text)), at + 1];
}

function paragraph(lines, at) {
  const end = skipWhile(lines, at + 1, (line, next) => line.trim() && readerAt(lines, next) === paragraph);
  return [element("p", {}, inline(lines.slice(at, end).join("\n"))), end];
}

const rule = (_, at) => [element("hr"), at + 1];
const READERS = [[FENCE, fence], [HEADING, heading], [RULE, rule], [QUOTE, quote], [ITEM, list]];

function readerAt(lines, at) {
  return READERS.find(([start]) => start.test(lines[at]))?.[1] ?? (isTable(lines, at) ? table : paragraph);
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [lines.join("\n")];
  const nodes = [];
  for (let at = 0; (at = skipWhile(lines, at, (line) => !line.trim())) < lines.length; ) {
    const [node, next] = readerAt(lines, at)(lines, at, depth);
    nodes.push(node);
    at = next;
  }
  return nodes;
}

/** Shows `text` in `container`, keeping unchanged blocks so that a selection survives streaming. */
export function renderMarkdown(container, text) {
  const fresh = blocks(text.split(/\r?\n/), 0);
  const shown = [...container.childNodes];
  const kept = skipWhile(fresh, 0, (node, index) => node.isEqualNode(shown[index] ?? null));
  for (const node of shown.slice(kept)) node.remove();
  for (const node of fresh.slice(kept)) container.append(node);
}
