/** Runs before each script: defines its globals, and hands src/main.c the functions that it calls. */

import "./text.ts";
import "./fields.ts";

import { RecordHeaders } from "../../sdk/js/headers.ts";
import { count, log } from "../../sdk/js/host.ts";
import { Decimal } from "../../sdk/js/json.ts";
import { Raw } from "../../sdk/js/raw.ts";
import { console } from "./console.ts";
import * as hashing from "./crypto.ts";
import { describe } from "./errors.ts";
import { parseJson, readRaw, stringifyJson, structuredClone } from "./json.ts";
import { emitAll, load } from "./load.ts";
import { native } from "./native.ts";

const sdk = { count, Decimal, log, parseJson, Raw, RecordHeaders, stringifyJson };
Object.assign(globalThis, sdk, hashing, { console, structuredClone });

native.prelude = { BigInt, Decimal, describe, emitAll, load, Raw, RecordHeaders, readRaw };
