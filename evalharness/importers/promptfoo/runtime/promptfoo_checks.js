// Calls promptfoo's JavaScript assertions and interprets their results as promptfoo does.

const { resolve } = require("node:path");
const { pathToFileURL } = require("node:url");

const CONFIG_FOLDER = resolve(__dirname, "..", "..");
const NOT_TEXT = " \t"; // a provider adapter appends this to an output that was not a string
const processWithRequire = new Proxy(process, { get: (target, key) => (key === "mainModule" ? { require } : target[key]) });

// A grader error, independent of the output.
class LoadError extends Error {}

// Wraps the assertion `root` as a `javascript` grader.
function grader(root, { parseJson = false } = {}) {
  return async (rawOutput, { vars, messages, tool_calls: toolCalls }) => {
    const context = { prompt: promptOf(messages), vars, test: { vars } };
    const { pass, score, reason } = await root(parseOutput(rawOutput, toolCalls, parseJson), context);
    return [pass, Math.max(0, Math.min(1, score || 0)), reason];
  };
}

function assertion(code, { transforms = [], threshold, negated = false, config } = {}) {
  return async (original, context) => {
    try {
      let output = structuredClone(original);
      for (const transform of transforms) {
        output = await transform(output, { vars: context.vars, prompt: { label: context.prompt } }, processWithRequire);
        if (output === null || output === undefined) throw new Error("a transform returned nothing");
      }
      return parseResult(await code(output, { ...context, config }, processWithRequire), threshold, negated);
    } catch (error) {
      if (error instanceof LoadError || /MODULE_NOT_FOUND/.test(error?.code)) throw error;
      // For example, `JSON.parse(output)` on an incorrect output.
      return { pass: false, score: 0, reason: `the assertion threw ${error}` };
    }
  };
}

// Passes if the weighted mean reaches `threshold` or, if it is null, if every part passes.
function weighted(threshold, parts) {
  return async (output, context) => {
    let total = 0;
    let totalWeight = 0;
    const reasons = [];
    for (const [weight, part] of parts) {
      const { pass, score, reason } = await part(output, context);
      total += score * weight;
      totalWeight += weight;
      if (!pass) reasons.push(reason);
    }
    const score = total / totalWeight;
    if (threshold === null) return { pass: !reasons.length, score, reason: reasons.join("; ") };
    reasons.unshift(`the score is ${score.toFixed(2)}, and ${threshold} is needed`);
    return { pass: score >= threshold, score, reason: reasons.join("; ") };
  };
}

// Returns the export `name` of `file`, or its default export.
async function load(file, name) {
  let module;
  try {
    module = await import(pathToFileURL(resolve(CONFIG_FOLDER, file)));
  } catch (error) {
    throw new LoadError(`${file} could not be imported: ${error}`);
  }
  const main = module.default?.default ?? module.default;
  const exported = name ? (module[name] ?? module.default?.[name]) : main;
  if (typeof exported !== "function") throw new LoadError(`${file} exports no function ${name ?? "by default"}`);
  return exported;
}

function fromFile(file, name) {
  return async (output, context) => (await load(file, name))(output, context);
}

function text(output) {
  return typeof output === "string" ? output : JSON.stringify(output);
}

function isJson(output) {
  try {
    JSON.parse(text(output));
    return true;
  } catch {
    return false;
  }
}

function promptOf(messages) {
  const isSingleMessage = messages.length === 1 && messages[0].role === "user";
  return text(isSingleMessage ? messages[0].content : messages);
}

function parseOutput(rawOutput, toolCalls, parseJson) {
  if (!rawOutput.trim() && toolCalls.length) return toolCalls.map((call) => ({ type: "function", function: call }));
  return (parseJson || rawOutput.endsWith(NOT_TEXT)) && isJson(rawOutput) ? JSON.parse(rawOutput) : rawOutput;
}

function parseResult(result, threshold, negated) {
  const reason = `the assertion returned ${JSON.stringify(result)}`;
  if (typeof result === "boolean") return { pass: result !== negated, score: Number(result !== negated), reason };
  if (typeof result === "number") {
    const pass = threshold === undefined ? result > 0 : result >= threshold;
    return { pass: pass !== negated, score: result, reason };
  }
  if (typeof result?.pass !== "boolean" || typeof result.score !== "number" || typeof result.reason !== "string") {
    return { pass: false, score: 0, reason: `${reason}, which is not a boolean, number or {pass, score, reason}` };
  }
  return { pass: result.pass !== negated, score: result.score, reason: result.reason };
}

// Files from previous imports use these names, so they must not change.
module.exports = { CONFIG_FOLDER, NOT_TEXT, assertion, fromFile, grader, isJson, load, promptOf, text, weighted };
