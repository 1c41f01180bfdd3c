// Rebuilds the text of a print or a fault from the words that a thread sent.

function fillText(pieces, view, address) {
  const fill = (parts) => parts.map(piece).join("");
  const piece = (part) => {
    if (typeof part === "string") return part;
    const value = part.text ? fill(part.text) : view[part.read](address + 8 * part.word, true);
    return part.style ? formatValue(value, part, fill(part.spec ?? [])) : `${value}`;
  };
  return fill(pieces);
}
