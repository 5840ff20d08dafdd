// A reactor's controller, built on the .proto files alone:  node controller.js CREDENTIALS.json
//
// It keeps no record on disk. If it dies in mid-run, that run becomes unknown and is never repeated.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

// Replace this with your hardware. It returns the fields of an Outcome.
async function react({ temperature, minutes }, run) {
  run.progress = "heating";
  await sleep(100);
  if (run.cancelled) return { state: "CANCELLED" };
  if (temperature > 130) return { state: "INFEASIBLE", detail: "it boiled over" };
  return { results: { yield: (temperature * minutes) / 60 } };
}

const REACTOR = {
  name: "reactor",
  kind: "reactor",
  inputs: { temperature: { unit: "°C", minimum: 20, maximum: 150 }, minutes: { unit: "min" } },
};

const { token, certificate, addresses } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const definition = protoLoader.loadSync("labtide_protos/v1/instrument.proto", {
  includeDirs: [fileURLToPath(new URL("../../protos", import.meta.url))],
  longs: Number,
  oneofs: true,
});
const { InstrumentService } = grpc.loadPackageDefinition(definition).labtide.v1;
const schedulers = addresses.map(
  (address) =>
    new InstrumentService(address, grpc.credentials.createSsl(Buffer.from(certificate)), {
      "grpc.ssl_target_name_override": "labtide", // the name in every lab's certificate
      "grpc.enable_http_proxy": 0,
      "grpc.max_reconnect_backoff_ms": 2000,
    }),
);
const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${token}`);

const { CANCELLED, DEADLINE_EXCEEDED, FAILED_PRECONDITION, NOT_FOUND, UNAVAILABLE } = grpc.status;
let current = 0;

// Every call is safe to resend, so this waits for a scheduler that is away.
async function call(method, request) {
  for (;;) {
    try {
      return await new Promise((resolve, reject) =>
        schedulers[current][method](request, metadata, { deadline: Date.now() + 30_000 }, (error, response) =>
          error ? reject(error) : resolve(response),
        ),
      );
    } catch (error) {
      if (![CANCELLED, DEADLINE_EXCEEDED, UNAVAILABLE].includes(error.code)) throw error;
      current = (current + 1) % schedulers.length;
      await sleep(500);
    }
  }
}

async function perform(grant, connection) {
  const run = { progress: "", cancelled: false };
  const outcomes = [];
  const heartbeat = setInterval(async () => {
    const answer = await call("Heartbeat", { connection, runs: { [grant.run]: run.progress } }).catch(() => ({}));
    run.cancelled ||= answer.cancel?.includes(grant.run);
  }, 1000);
  for (const { id, parameters } of grant.tasks) {
    const values = Object.entries(parameters).map(([name, value]) => [name, value[value.kind]]);
    const outcome = await react(Object.fromEntries(values), run).catch((error) => ({
      state: "FAULTED",
      detail: String(error),
    }));
    outcomes.push({ experiment: id, parameters, ...outcome });
  }
  clearInterval(heartbeat);
  return outcomes;
}

async function serve(connection) {
  for (;;) {
    const { grant } = await call("Claim", { connection });
    if (!grant) continue;
    const started = await call("Start", { connection, run: grant.run }).catch((error) => {
      if (![FAILED_PRECONDITION, NOT_FOUND].includes(error.code)) throw error;
    });
    const outcomes = started // an earlier send may have gone through, so a refusal is reported too
      ? await perform(grant, connection)
      : grant.tasks.map(({ id }) => ({ experiment: id, state: "FAULTED", detail: "not started", retry: true }));
    await call("Report", { run: grant.run, campaign: grant.campaign, step: grant.step, outcomes });
  }
}

for (;;) {
  const { connection } = await call("Register", REACTOR);
  console.log(`${REACTOR.name} is connected`);
  await serve(connection).catch((error) => {
    if (error.code !== NOT_FOUND) throw error;
  });
}
