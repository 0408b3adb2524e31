// The dispatcher that a Node worker imports to call JavaScript graders.

import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

async function enableTypeScript(path) {
  let tsx;
  try {
    tsx = createRequire(path).resolve("tsx");
  } catch {
    if (process.features.typescript) return;
    throw new Error(`Node ${process.version} cannot run TypeScript without tsx: run \`npm install --save-dev tsx\``);
  }
  await import(pathToFileURL(tsx));
}

export async function callGrader(file, name, output, testCase) {
  const path = resolve(file);
  if (path.endsWith("ts")) await enableTypeScript(path);
  const module = await import(pathToFileURL(path));
  const grader = module[name] ?? module.default?.[name]; // CommonJS exports arrive under `default`
  if (typeof grader !== "function") throw new Error(`${file} exports no function \`${name}\``);
  return JSON.parse(JSON.stringify(await grader(output, testCase), preserveNonFinite) ?? "null");
}

// JSON would encode a NaN score as null, which means an omitted score.
function preserveNonFinite(_, value) {
  return typeof value === "number" && !Number.isFinite(value) ? [String(value)] : value;
}
