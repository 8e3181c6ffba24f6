// Small helpers for the document. Text from a log only ever goes in as a text node.

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null));
  return made;
}

/** It leaves the same children alone, since moving a node takes its focus away. */
function setChildren(parent, nodes) {
  const isSame = nodes.length === parent.children.length && nodes.every((node, i) => node === parent.children[i]);
  if (!isSame) parent.replaceChildren(...nodes);
}

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const statusBadge = (status) => element("span", { className: `status ${status}` }, status);
const cssValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

/** Plotly reads some HTML tags in its labels. */
const plotlyText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
