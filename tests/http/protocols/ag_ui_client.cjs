// Plays a conversation through AG-UI's own client, and prints what it holds after each run.
// Each of `resumes` answers every interrupt of the run before it.
const [script, given] = process.argv.slice(2);
const { HttpAgent } = require(script);
const { url, key, messages, context, resumes } = JSON.parse(given);

async function main() {
  const headers = { authorization: `Bearer ${key}` };
  const agent = new HttpAgent({ url, headers, initialMessages: messages });
  const runs = [];
  for (const answer of [null, ...resumes]) {
    const events = [];
    const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...answer }));
    await agent.runAgent(answer ? { resume } : { context }, {
      onEvent: ({ event }) => void events.push(event),
    });
    runs.push(structuredClone({ events, messages: agent.messages }));
  }
  console.log(JSON.stringify(runs));
}

main();
