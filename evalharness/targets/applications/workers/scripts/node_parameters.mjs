// Parses a JavaScript function's parameters from its source, the only place that has their names.

const STRING_OR_COMMENT = /"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`|\/\*[\s\S]*?\*\/|\/\/.*/g;
const BARE_ARROW = /^(?:async\s+)?([\p{ID_Continue}$]+)\s*=>/u;

// Return [name, kind, default] for each parameter of a function or of its source. An adapter may declare them.
export function parseParameters(userFunction) {
  if (Array.isArray(userFunction.parameters)) return userFunction.parameters;
  const text = typeof userFunction === "string" ? userFunction : Function.prototype.toString.call(userFunction);
  const source = text.replace(STRING_OR_COMMENT, " ");
  if (source.includes("[native code]")) return [["", "any positional", "undefined"]]; // a bound function
  const bare = BARE_ARROW.exec(source);
  return (bare ? [bare[1]] : splitParameterList(source)).map(describeParameter);
}

// Split the contents of the first parentheses at top-level commas.
function splitParameterList(source) {
  const texts = [""];
  let depth = 0;
  for (const character of source.slice(source.indexOf("(") + 1)) {
    if ("([{".includes(character)) depth += 1;
    if (")]}".includes(character)) depth -= 1;
    if (depth < 0) break;
    if (depth === 0 && character === ",") texts.push("");
    else texts[texts.length - 1] += character;
  }
  return texts.map((text) => text.trim()).filter(Boolean);
}

function describeParameter(text) {
  if (text.startsWith("...")) return ["", "any positional", "undefined"];
  if (text.startsWith("{")) return ["", "object", "undefined"];
  return [text.split("=")[0].trim(), "positional", text.includes("=") ? "explicit" : "undefined"];
}
