module.exports = (output) => output.startsWith("a");
