// Gives the recorder's preloaded hook the tag of the attempt that makes each request.

export function installRecording(getCurrentTag) {
  delete process.env.EVALHARNESS_UNTAGGED;
  globalThis[Symbol.for("evalharness.getTag")] = getCurrentTag;
}
