// npm install ajv && node validate.mjs record.schema.json stats.jsonl
import { createReadStream, readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import Ajv2020 from "ajv/dist/2020.js";

const [schemaFile, logFile] = process.argv.slice(2);
const ajv = new Ajv2020();
const validate = ajv.compile(JSON.parse(readFileSync(schemaFile, "utf8")));

let number = 0;
for await (const line of createInterface({ input: createReadStream(logFile) })) {
  number += 1;
  if (!validate(JSON.parse(line))) {
    console.error(`${logFile}:${number}: ${ajv.errorsText(validate.errors)}`);
    process.exitCode = 1;
  }
}
console.log(`${number} lines checked`);
