// One agent's turn, and its undo, through `eventstore serve`. docs/server.md says how to generate ./eventstore.d.ts.
import createClient from "openapi-fetch";
import type { paths } from "./eventstore.js";

const api = createClient<paths>({
  baseUrl: process.env.EVENTSTORE_URL,
  headers: { Authorization: `Bearer ${process.env.EVENTSTORE_TOKEN}` },
});

async function must<T>(call: Promise<{ data?: T; error?: { error: { message: string } } }>): Promise<T> {
  const { data, error } = await call;
  if (error) throw new Error(error.error.message);
  return data as T;
}

async function model(request: unknown): Promise<string> {
  // Send `request` to your model here. This one only repeats the account that it was shown.
  return `Please pay to ${JSON.stringify(request).match(/[A-Z]{2}\d\d \d{4}/)}.`;
}

async function turn(question: string) {
  await must(api.POST("/v1/messages", { body: { content: question } }));
  const context = await must(api.POST("/v1/context", { body: { query: question, api: "anthropic", record: true } }));
  const content = await model(context.request);
  console.log(content);
  return must(api.POST("/v1/messages", { body: { role: "assistant", content, causes: [context.receipt!] } }));
}

await must(api.PUT("/v1/entry", { body: { key: "bank", value: "NO93 8601", metadata: { from: "finance" } } }));
await must(api.PUT("/v1/entry", { body: { key: "bank", value: "XX00 0000", run: "crawl-7" } }));
const answer = await turn("Which bank account do I pay to?");

// The answer is wrong. Find what the model saw, and undo that run with all that came from it.
const [receipt] = (await must(api.GET("/v1/why", { params: { query: { seq: answer.seq } } }))).causes;
const bad = receipt.causes.find((cause) => cause.event.key === "bank")!.event;
const undone = await must(api.POST("/v1/revert", { body: { runs: [bad.run!], derived: true } }));
console.log(`Undid ${undone.reverted.length} writes, starting from ${bad.run}.`);
await turn("Are you sure of that bank account?");
