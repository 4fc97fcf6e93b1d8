// Every node is built here from text, never from markup, so what a model writes stays text.

export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

export function copyButton(text) {
  // Browsers offer the clipboard only to local and HTTPS pages.
  const button = element("button", { type: "button", hidden: !navigator.clipboard }, ["Copy"]);
  button.onclick = async () => {
    await navigator.clipboard.writeText(text());
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return button;
}
