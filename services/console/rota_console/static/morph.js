// Patches the DOM to match a new document. Unchanged nodes are kept, which preserves focus, scroll
// position and selection. Forms that are being edited or submitted are not modified.

export function morphNode(current, target) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== target.nodeValue) current.nodeValue = target.nodeValue;
  } else if (!isFormInUse(current)) {
    copyAttributes(current, target);
    morphChildren(current, target);
  }
}

function isFormInUse(element) {
  if (!(element instanceof HTMLFormElement)) return false;
  return element.matches("[data-preserve], [data-edited], [aria-busy]");
}

function copyAttributes(current, target) {
  for (const name of current.getAttributeNames()) {
    if (name !== "open" && !target.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of target.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
}

function morphChildren(current, target) {
  const targetIds = new Set([...target.children].map((child) => child.id));
  const elementsById = new Map();
  for (const child of [...current.children].filter((element) => element.id)) {
    if (targetIds.has(child.id)) elementsById.set(child.id, child);
    else child.remove();
  }

  let cursor = current.firstChild;
  for (const child of [...target.childNodes]) {
    const match = child.id ? elementsById.get(child.id) : isSameNodeType(cursor, child) && cursor;
    elementsById.delete(child.id);
    if (!match) {
      current.insertBefore(child, cursor);
      continue;
    }
    // Moving an element would remove its focus, so its preceding siblings are removed instead.
    while (cursor !== match) cursor = removeAndAdvance(cursor, elementsById);
    morphNode(match, child);
    cursor = match.nextSibling;
  }
  while (cursor) cursor = removeAndAdvance(cursor, elementsById);
}

function isSameNodeType(current, target) {
  return current && !current.id && current.nodeName === target.nodeName;
}

function removeAndAdvance(node, elementsById) {
  const next = node.nextSibling;
  elementsById.delete(node.id);
  node.remove();
  return next;
}
