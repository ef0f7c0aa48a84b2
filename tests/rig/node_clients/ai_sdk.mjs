// The AI SDK's functions on its OpenAI provider, which is told only where Perdure is.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

function getModel({ url, key, agent, isChat }) {
  const provider = createOpenAI({ baseURL: url, apiKey: key });
  return isChat ? provider.chat(agent) : provider(agent);
}

export async function ask(options) {
  return (await generateText({ model: getModel(options), prompt: "Charge me." })).text;
}

export async function askForData(options) {
  const output = Output.object({ schema: z.object({ n: z.number() }) });
  return (await generateText({ model: getModel(options), prompt: "Count.", output })).output;
}

/** Approves the call to a tool of its own, and gives the answer that follows. */
export async function askWithTool(options) {
  const weather = tool({
    inputSchema: z.object({ city: z.string() }),
    needsApproval: true,
    execute: ({ city }) => `MINUS-NINE in ${city}`,
  });
  const generate = options.isStreamed ? streamText : generateText;
  const settings = { model: getModel(options), tools: { weather }, stopWhen: stepCountIs(3) };
  const messages = [{ role: "user", content: "Weather?" }];
  const first = await generate({ ...settings, messages });
  const { approvalId } = (await first.content).find(({ type }) => type === "tool-approval-request");
  messages.push(...(await first.response).messages, {
    role: "tool",
    content: [{ type: "tool-approval-response", approvalId, approved: true }],
  });
  return (await generate({ ...settings, messages })).text;
}
