// An official x402 paywall in front of a back end: node seller.mjs VERSION FACILITATOR BACK_END PAYEE
import express from "express";

const [version, url, backEnd, payTo] = process.argv.slice(2);
const path = "/v1/execute-command";
const app = express().use(express.raw({ type: "*/*", limit: "5mb" }));

if (version === "1") {
  const { paymentMiddleware } = await import("x402-express");
  app.use(paymentMiddleware(payTo, { [`POST ${path}`]: { price: "$0.002", network: "base" } }, { url }));
} else {
  const { paymentMiddleware, x402ResourceServer } = await import("@x402/express");
  const { HTTPFacilitatorClient } = await import("@x402/core/server");
  const { ExactEvmScheme } = await import("@x402/evm/exact/server");
  const network = "eip155:8453";
  const server = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(network, new ExactEvmScheme());
  app.use(paymentMiddleware({ [`POST ${path}`]: { accepts: { scheme: "exact", price: "$0.002", network, payTo } } }, server));
}

app.post(path, async (request, response) => {
  const answer = await fetch(backEnd + path, { method: "POST", body: request.body, redirect: "manual" });
  response.status(answer.status).type("json").send(await answer.text());
});
const listener = app.listen(0, "127.0.0.1", () => console.log(listener.address().port));
