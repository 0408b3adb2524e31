export async function longEnough(output, { config }) {
  return { pass: output.length >= config.length, score: 0.5, reason: "its length" };
}

export const shout = (output) => output.toUpperCase();
