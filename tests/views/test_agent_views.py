"""The Forge and Generations views."""

from browsing import MARKUP, confirm, row
from helpers import Gate
from playwright.sync_api import expect

DEPLOY = """
def deploy(factor, more="", **options):
    source = f"def scale(x: int) -> int:\\n    return x * {factor}\\n{more}"
    return pk.extensions.deploy("demo@1", source, **options)
def serving(): print(pk.service("demo@1").scale(x=1).result())
"""


def test_calls_are_approved_and_denied_while_their_cell_waits(lab, tmp_path):
    (tmp_path / "notes.txt").write_text("old\n")
    view = lab.show("%pulsing dash forge")
    expect(view).to_contain_text("No Forge is open")
    output = lab.start(f"""
        forge = pk.Forge({str(tmp_path)!r}, policy={{"Edit": "prompt", "Bash": "prompt"}})
        edit = forge.call("Edit", file_path="notes.txt", old_string="old", new_string={MARKUP!r})
        print(edit.result().is_error)
        print(forge.call("Bash", command="rm notes.txt #\\u202e\\rls").result().is_error)
    """)
    expect(lab.status).to_have_text("Pulsing: 1 call to approve")
    view.scroll_into_view_if_needed()
    expect(view.get_by_role("tab", name="Forge")).to_have_text("Forge (1)")
    view.get_by_role("tab", name="Services").click()
    expect(row(view, "shm@1")).to_be_visible()
    (watching,) = (sent for sent in lab.last_sent.values() if "service_health" in sent)
    assert "attend" in watching, "the node denies a call that nobody attends to"
    view.get_by_role("tab", name="Forge").click()
    prompt = view.get_by_role("region", name="Approval")
    expect(prompt.locator(".pk-diff .pk-good")).to_have_text(f"+{MARKUP}")
    prompt.get_by_role("button", name="Approve").click()
    expect(prompt).to_contain_text(r"rm notes.txt #\u{202e}\u{d}ls")
    prompt.get_by_role("button", name="Deny").click()
    lab.finish()

    expect(output).to_have_text("False True")
    assert (tmp_path / "notes.txt").read_text() == f"{MARKUP}\n"
    expect(row(view, "Bash")).to_contain_text("denied")
    row(view, "Edit").click()
    expect(view.locator(".pk-diff .pk-bad")).to_have_text("-old")
    assert view.locator("img").count() == 0


def test_a_running_call_shows_its_output_as_it_comes(lab, tmp_path):
    gate = Gate(tmp_path / "gate")
    lab.command("pulsing:show-forge")
    lab.start(f"""
        forge = pk.Forge({str(tmp_path)!r})
        pk.gather([forge.call("Glob", pattern=f"{{n}}*") for n in range(40)]).result()
        forge.call("Bash", command="echo $((6 * 7)); cat gate").result();
    """)
    with gate.reached():
        expect(row(lab.sidebar, "Bash")).to_contain_text("running")
        row(lab.sidebar, "Bash").click()
        expect(lab.sidebar.get_by_role("region", name="Output")).to_have_text("42")
    expect(row(lab.sidebar, "Bash")).to_contain_text("ok")
    expect(lab.sidebar.get_by_role("grid")).to_have_attribute("aria-rowcount", "42")
    lab.run("other = pk.Forge(); other.call('Glob', pattern='*').result(); forge.close()")
    expect(lab.sidebar.get_by_role("grid")).to_have_attribute("aria-rowcount", "2")


def test_generations_show_their_stages_lineage_and_diffs_and_roll_back(lab):
    view = lab.show("%pulsing dash generations")
    expect(view).to_contain_text("Nothing has been deployed")
    lab.run(f"""{DEPLOY}
import contextlib
deploy(2); deploy(3)
with contextlib.suppress(pk.Rejected): deploy(4, checks=[lambda candidate: False])""")
    view.scroll_into_view_if_needed()
    expect(view).to_contain_text("#2 serves")
    expect(view.locator(".pk-diff .pk-good")).to_have_text("+ return x * 3")
    expect(view.get_by_role("img", name="Lineage").locator("circle")).to_have_count(3)
    view.locator("circle").last.click()
    expect(view.get_by_role("list", name="Pipeline")).to_contain_text("✓ stage✗ checkactivate")
    view.get_by_role("tab", name="Source").click()
    expect(view.get_by_role("region", name="Source")).to_contain_text("x * 4")

    confirm(view, "Roll back")
    expect(view).to_contain_text("#1 serves")
    expect(lab.run("serving()")).to_have_text("2")
    for factor, choice, outcome in ((5, "Withdraw", "#1 serves"), (6, "Promote", "#5 serves")):
        lab.run(f"deploy({factor}, canary=0.25);")
        view.scroll_into_view_if_needed()
        expect(view).to_contain_text("takes 25%")
        confirm(view, choice)
        expect(view).not_to_contain_text("takes 25%")
        expect(view).to_contain_text(outcome)


def test_a_rollback_clicked_during_an_activation_leaves_one_generation_serving(lab, tmp_path):
    gate = Gate(tmp_path / "gate")
    hooks = (
        "def export_state(): return 0\n"
        f"def import_state(state): scale(1) == 4 and open({gate.path!r}).read()"
    )
    lab.run(f"""{DEPLOY}
options = dict(more={hooks!r}, allow=pk.Allow(read=[{str(tmp_path)!r}]))
deploy(2, **options); deploy(3, **options);""")
    view = lab.show("%pulsing dash generations")
    lab.start("deploy(4, **options);")
    with gate.reached():
        view.scroll_into_view_if_needed()
        expect(view).to_contain_text("changing")
        confirm(view, "Roll back")
        expect(view.get_by_role("alert")).to_contain_text("CONFLICT")
        view.get_by_role("button", name="Roll back").click()
    lab.finish()

    expect(view).to_contain_text("#3 serves")
    expect(view.get_by_role("dialog")).to_contain_text("#2 stops serving")
    view.get_by_role("dialog").get_by_role("button", name="Roll back").click()
    expect(view.get_by_role("alert")).to_contain_text("CONFLICT")
    expect(view.locator("tbody .pk-good")).to_have_text(["active"])
    expect(lab.run("serving()")).to_have_text("4")
