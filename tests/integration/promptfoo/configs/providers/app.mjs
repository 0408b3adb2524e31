export default class App {
  constructor(options) {
    this.tone = options.config.tone;
  }

  id() {
    return "app";
  }

  async callApi(prompt, context) {
    const found = { said: JSON.parse(prompt)[1].content, tone: this.tone };
    return { output: context.vars.form === "object" ? found : JSON.stringify(found) };
  }
}
