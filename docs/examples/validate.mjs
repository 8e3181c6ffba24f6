// npm install ajv && node validate.mjs record.schema.json stats.jsonl
import { createReadStream, readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import Ajv2020 from "ajv/dist/2020.js";

const [schemaFile, logFile] = process.argv.slice(2);
const schema = JSON.parse(readFileSync(schemaFile, "utf8"));
const ajv = new Ajv2020();
const anyType = ajv.compile(schema);

// The whole schema would list a record's faults under every type. This gives those under its own.
const byType = new Map();
for (const member of schema.oneOf) {
  const { const: only, enum: several } = schema.$defs[member.$ref.split("/").pop()].properties._type;
  const validate = ajv.compile({ ...schema, oneOf: [member] });
  for (const type of several ?? [only]) byType.set(type, validate);
}

function faultOf(line) {
  let record;
  try {
    record = JSON.parse(line);
  } catch (error) {
    return `is not JSON, or is cut off: ${error.message}`;
  }
  const validate = byType.get(record?._type) ?? anyType;
  return validate(record) ? null : ajv.errorsText(validate.errors.slice(0, 1));
}

let number = 0;
for await (const line of createInterface({ input: createReadStream(logFile) })) {
  number += 1;
  const fault = line.trim() && faultOf(line);
  if (fault) {
    console.error(`${logFile}:${number}: ${fault}`);
    process.exitCode = 1;
  }
}
console.log(`${number} lines checked`);
