// What runs in a JavaScript extension's sandbox: the worker protocol, on descriptor 3.

import { writeFileSync } from "node:fs";
import { Socket } from "node:net";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const MAX_BYTES = 16 << 20;
const MAX_DEPTH = 64;
const MAX_VALUES = 65536;

class ServiceError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

const socket = new Socket({ fd: 3 });
const operations = new Map();
const asked = new Map(); // our own requests, by id
let lastRequest = 0;
let running = null; // the call in hand: its id, and how to cancel it
let health = () => true;

function send(message) {
  let values = 0;
  const depths = new Map();
  const text = JSON.stringify(message, function check(_, value) {
    const depth = (depths.get(this) ?? 0) + 1;
    if (value instanceof Object) depths.set(value, depth);
    if (++values > MAX_VALUES || (value instanceof Object && depth > MAX_DEPTH)) {
      const limit = `over 65,536 values or ${MAX_DEPTH} levels`;
      throw new ServiceError("RESOURCE_EXHAUSTED", `the value cannot be sent: it has ${limit}`);
    }
    if (typeof value === "number" && !Number.isFinite(value)) {
      throw new ServiceError("INVALID_ARGUMENT", "JSON has no NaN or infinity");
    }
    if (value instanceof Map || value instanceof Set) {
      throw new ServiceError("INVALID_ARGUMENT", "a Map or a Set is not JSON data");
    }
    if (ArrayBuffer.isView(value)) return Array.from(value);
    return typeof value === "string" ? (value.toWellFormed?.() ?? value) : value;
  });
  const size = Buffer.byteLength(text);
  if (size > MAX_BYTES) {
    throw new ServiceError("RESOURCE_EXHAUSTED", `the value cannot be sent: it has ${size} bytes`);
  }
  const frame = Buffer.allocUnsafe(4 + size);
  frame.write(text, frame.writeUInt32BE(size));
  socket.write(frame);
}

/** Where `value` breaks `schema`, if it does. */
function misfit(value, schema, path) {
  if (schema.anyOf) {
    const faults = schema.anyOf.map((choice) => misfit(value, choice, path));
    return faults.every(Boolean) && faults[0];
  }
  if (schema.enum) return !schema.enum.includes(value) && `${path} is not one of ${schema.enum}`;
  const kind = value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
  const matches = schema.type === "integer" ? Number.isSafeInteger(value) : schema.type === kind;
  if (!matches) return schema.type && `expected ${schema.type}, got ${kind}, at ${path}`;
  if (kind !== "array" && kind !== "object") return false;
  const missing = schema.required?.find((name) => !Object.hasOwn(value, name));
  if (missing) return `${path} lacks ${missing}`;
  for (const [key, item] of Object.entries(value)) {
    const declared = Object.hasOwn(schema.properties ?? {}, key) ? schema.properties[key] : null;
    const inner = declared ?? schema.items ?? schema.additionalProperties ?? {};
    const fault = inner ? misfit(item, inner, `${path}.${key}`) : `${path} has no field ${key}`;
    if (fault) return fault;
  }
  return false;
}

function operation(name, implementation, { parameters, returns }) {
  return async (body) => {
    const fault = misfit(body, parameters, "$");
    if (fault) throw new ServiceError("INVALID_ARGUMENT", fault);
    const values = Object.keys(parameters.properties).map((key) => body[key]);
    const result = (await implementation(...values)) ?? null;
    const wrong = misfit(result, returns, "$");
    if (wrong) throw new ServiceError("INTERNAL", `the result of ${name} is wrong: ${wrong}`);
    return result;
  };
}

async function load({ type, operations: _, setup, ...identity }) {
  globalThis.settings = setup.settings;
  writeFileSync("service.mjs", setup.source);
  const module = await import(pathToFileURL(resolve("service.mjs")));
  for (const [name, schemas] of Object.entries(setup.operations)) {
    if (module[name]) operations.set(name, operation(name, module[name], schemas));
  }
  operations.set(":test", async ({ name }) => (await module[name]()) !== false);
  if (module.export_state) {
    operations.set(":export", async () => ({ json: (await module.export_state()) ?? null }));
  }
  if (module.import_state) {
    operations.set(":import", async (state) => {
      if (!("json" in state)) throw new TypeError("the state is not small, plain JSON");
      await module.import_state(state.json);
    });
  }
  health = module.health ?? health;
  return { type: "ready", ...identity, operations: [...operations.keys()] };
}

async function work({ type, id, operation: name, body, arrays }) {
  const handler = type === "health" ? health : operations.get(name);
  if (!handler) throw new ServiceError("NOT_FOUND", `there is no operation '${name}'`);
  if (arrays) throw new ServiceError("INVALID_ARGUMENT", "JavaScript takes lists, not arrays");
  return { type: "result", id, value: await handler(body) };
}

async function answer(message) {
  const id = message.id ?? 0;
  try {
    const reply = await new Promise((fulfil, cancel) => {
      running = { id, cancel };
      (message.type === "hello" ? load(message) : work(message)).then(fulfil, cancel);
    });
    send(reply);
  } catch (error) {
    const known = error instanceof ServiceError;
    const frames = String(error?.stack).match(/^ +at .*service\.mjs.*$/gm) ?? [];
    const text = known ? error.message : [...frames.reverse(), String(error)].join("\n");
    send({ type: "error", id, code: known ? error.code : "INTERNAL", message: text.slice(-1e6) });
  }
  running = null;
}

function receive(message) {
  const { type, id } = message;
  if (type === "shutdown") process.exit(0);
  else if (type === "cancel") running?.id === id && running.cancel(new Error("cancelled"));
  else if (type === "result") asked.get(id).fulfil(message.value ?? null);
  else if (type === "error") asked.get(id).reject(new ServiceError(message.code, message.message));
  else answer(message);
}

globalThis.pulsing = {
  ServiceError,
  output: (text) => running?.id && send({ type: "output", id: running.id, text: String(text) }),
  request(service, operation, body) {
    const id = ++lastRequest;
    return new Promise((fulfil, reject) => {
      asked.set(id, { fulfil, reject });
      send({ type: "request", id, service, operation, body });
    }).finally(() => asked.delete(id));
  },
};

let size = null; // of the frame whose header has been read
socket.on("readable", () => {
  for (let data = socket.read(size ?? 4); data; data = socket.read(size ?? 4)) {
    if (size !== null) receive(JSON.parse(data));
    size = size === null ? data.readUInt32BE() : null;
  }
});
socket.on("close", () => process.exit(0));
socket.on("error", () => process.exit(0));
