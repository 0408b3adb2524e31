// Calls promptfoo's JavaScript providers, HTTP providers and prompt functions as promptfoo does.

const { readFileSync } = require("node:fs");

const { CONFIG_FOLDER, NOT_TEXT, isJson, load, promptOf, text } = require("./promptfoo_checks.cjs");

const EXIT_RETRY = 75; // the exit status that reports a provider error
const RETRYABLE_STATUSES = [429, 502, 503, 504];

// Wraps a custom provider as a `function` target.
function provider(file, options) {
  let instance;
  return async function callProvider(messages, vars = {}) {
    const config = { ...renderTemplate(options.config, { env: process.env }), basePath: CONFIG_FOLDER };
    instance ??= load(file).then((Provider) => new Provider({ ...options, config }));
    const prompt = promptOf(messages);
    const context = { vars, prompt: { raw: prompt, label: prompt }, test: { vars } };
    return extractOutput(await (await instance).callApi(prompt, context, {}));
  };
}

// Runs an HTTP provider as a `command` target.
function service({ url, method = "GET", headers = {}, body }, transformResponse = (json, body) => json || body) {
  runAsCommand(async ({ messages, vars }) => {
    const values = { ...vars, prompt: promptOf(messages), env: process.env };
    const rendered = renderTemplate(body, values);
    const payload = typeof body === "object" ? JSON.stringify(parseJsonStrings(rendered)) : rendered;
    const type = typeof body === "object" ? { "content-type": "application/json" } : {};
    const request = { method, headers: { ...type, ...renderTemplate(headers, values) }, body: payload };
    const isRetryable = (status) => RETRYABLE_STATUSES.includes(status);
    const [response, responseBody] = await sendRequest(renderTemplate(url, values), request, isRetryable);
    const json = isJson(responseBody) ? JSON.parse(responseBody) : null;
    const context = { response: { status: response.status, headers: Object.fromEntries(response.headers) } };
    const result = await transformResponse(json, responseBody, context);
    const isResponse = typeof result === "object" && result !== null && ("output" in result || "error" in result);
    return extractOutput(isResponse ? result : { output: result });
  });
}

// Calls a prompt function and sends its result to `model`, as a `command` target.
function promptFunction(file, name, model) {
  runAsCommand(async ({ vars, params }) => {
    let prompt = await (await load(file, name))({ vars, provider: model.provider, config: model.config });
    if (prompt?.prompt) [prompt, params] = [prompt.prompt, { ...params, ...prompt.config }];
    if (typeof prompt === "string" && prompt.trim().startsWith("[") && isJson(prompt)) prompt = JSON.parse(prompt);
    const messages = renderTemplate(Array.isArray(prompt) ? prompt : [{ role: "user", content: text(prompt) }], vars);
    const body = { model: model.name, ...model.params, ...params, messages };
    const key = process.env[model.key_variable];
    const base = model.url ?? process.env[model.url_variable] ?? model.default_url;
    if (model.kind !== "anthropic") {
      const responseBody = await postJson(`${base}/chat/completions`, key ? { authorization: `Bearer ${key}` } : {}, body);
      const { content, tool_calls: toolCalls } = responseBody.choices[0].message;
      return extractOutput({ output: content || toolCalls || "" });
    }
    const system = messages.filter((message) => message.role === "system").map((message) => message.content);
    body.messages = messages.filter((message) => message.role !== "system");
    if (system.length) body.system = system.join("\n\n");
    const responseBody = await postJson(`${base}/v1/messages`, { "x-api-key": key ?? "", "anthropic-version": "2023-06-01" }, body);
    const parts = responseBody.content.filter((part) => !part.type.endsWith("thinking"));
    return parts.map((part) => part.text ?? JSON.stringify(part)).join("\n\n");
  });
}

async function postJson(url, headers, body) {
  const request = { method: "POST", headers: { "content-type": "application/json", ...headers }, body: JSON.stringify(body) };
  const isRetryable = (status) => [401, 402, 403, 408, 429].includes(status) || status >= 500;
  const rejectAsRetryable = (error) => Promise.reject(Object.assign(error, { tryAgain: error.tryAgain ?? true }));
  const [, responseBody] = await sendRequest(url, request, isRetryable).catch(rejectAsRetryable);
  return JSON.parse(responseBody);
}

// Redirects are not followed, because they could send an API key to another host.
async function sendRequest(url, request, isRetryable) {
  const response = await fetch(url, { ...request, redirect: "manual" });
  const responseBody = await response.text();
  if (response.ok) return [response, responseBody];
  const error = new Error(`HTTP ${response.status}: ${responseBody.slice(0, 300)}`);
  throw Object.assign(error, { tryAgain: isRetryable(response.status) });
}

async function runAsCommand(handleCase) {
  const write = process.stdout.write.bind(process.stdout);
  process.stdout.write = process.stderr.write.bind(process.stderr); // the user's code logs to stderr
  try {
    write(await handleCase(JSON.parse(readFileSync(0, "utf8"))), () => process.exit(0));
  } catch (error) {
    console.error(String(error).replaceAll("\n", " "));
    process.exit(error?.tryAgain ? EXIT_RETRY : 1);
  }
}

function extractOutput({ output, error }) {
  if (error) throw new Error(error);
  if (output === undefined || output === null) return "";
  return typeof output === "string" ? output : JSON.stringify(output) + NOT_TEXT;
}

// Substitutes every `{{ a.b }}` in `value` from `values`. An undefined name becomes the empty string.
function renderTemplate(value, values) {
  const lookUp = (_, path) => String(path.split(".").reduce((owner, key) => owner?.[key], values) ?? "");
  return mapStrings(value, (template) => template.replace(/\{\{\s*([\w.]+)\s*\}\}/g, lookUp));
}

function parseJsonStrings(value) {
  return mapStrings(value, (item) => (/^\s*[[{]/.test(item) && isJson(item) ? JSON.parse(item) : item));
}

function mapStrings(value, transform) {
  if (typeof value === "string") return transform(value);
  if (Array.isArray(value)) return value.map((item) => mapStrings(item, transform));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mapStrings(item, transform)]));
}

module.exports = { promptFunction, provider, service };
