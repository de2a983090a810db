"""An extension in JavaScript, on Node.js, through the same stages and sandbox."""

import shutil

import numpy as np
import pytest
from generating import COUNTER, refusal, rejection

import pulsing_kernel as pk
from pulsing_kernel.extensions import deploy

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")

STATS = """
import { readFileSync } from "node:fs";

/** @typedef {Object} Settings
 * @property {integer} [shortest=1]
 */

/**
 * Count the words.
 * @param {string[]} texts
 * @param {string | null} [separator]
 * @returns {Object<string, integer>}
 */
export function count(texts, separator = " ") {
  const counts = {};
  for (const word of texts.flatMap((text) => text.split(separator))) {
    if (word.length >= settings.shortest) counts[word] = (counts[word] ?? 0) + 1;
  }
  return counts;
}

/** @param {string} path  @returns {Promise<string>} */
export async function read(path) {
  try { return readFileSync(path, "utf8"); } catch (error) { return error.code; }
}

export function test_counts() {
  return count(["aa aa"]).aa === 2;
}
"""
ADDER = """
let total = 0;
/** @param {integer} [n] @returns {integer} */
export function add(n = 1) { return (total += n); }
/** @returns {void} */
export function crash() { process.exit(3); }
export function export_state() { return total; }
export function import_state(state) { total = state; }
"""


def test_it_serves_with_schemas_settings_and_a_sandbox(name, tmp_path):
    (file := tmp_path / "stats.MJS").write_text(STATS, "utf-8-sig", newline="\r\n")
    assert deploy(name, file).language == "javascript"
    service = pk.service(name)
    assert service.count(texts=["a é", "a"]).result() == {"a": 2, "é": 1}
    assert "at $.texts.0" in refusal(service.count(texts=[1])).message
    assert refusal(service.count(texts=np.ones(3))).code == "INVALID_ARGUMENT"
    assert service.read(path=str(file)).result() == "EACCES"
    deploy(name, file, settings={"shortest": 2}, allow=pk.Allow(read=[file]))
    assert service.count(texts=["a,bb"], separator=",").result() == {"bb": 1}
    assert "Count the words" in service.read(path=str(file)).result()


def test_one_service_changes_language_and_keeps_its_contract_and_state(name):
    deploy(name, COUNTER)
    pk.service(name).add(n=5).result()
    wrong = ADDER.replace("@returns {integer}", "@returns {string}")
    assert "line 4: add returns str" in rejection(name, wrong, language="javascript").cause
    deploy(name, ADDER, language="javascript")
    assert pk.service(name).add().result() == 6
    pk.extensions.rollback(name)
    assert pk.service(name).add().result() == 7


@pytest.mark.parametrize(
    ("more", "stage", "cause"),
    [
        ("let = = 1;", "validate", "line 9: SyntaxError"),
        (
            "/** @param {number} b\n@param {number} a */\nexport function f(a, b) {}",
            "validate",
            "order",
        ),
        ("/** @param {Date} a */\nexport function f(a) {}", "validate", "line 10"),
        ("// /// script\n// dependencies = ['left-pad']\n// ///", "validate", "cannot have dep"),
        ("null.x;", "stage", "service.mjs:9"),
        ("for (;;);", "stage", "time limit"),
        ("export function test_it() { throw new Error('no'); }", "check", "Error: no"),
    ],
)
def test_a_bad_one_is_rejected_with_stage_and_cause(name, more, stage, cause):
    rejected = rejection(
        name, ADDER + more, language="javascript", timeout=2 if "for" in more else 30
    )
    assert rejected.stage == stage and cause in rejected.cause
