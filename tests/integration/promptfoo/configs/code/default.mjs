export default (output, context) => output === context.vars.wanted;
