"""A fix that has nothing to wrap."""

SETTING = "replace(patch('{}', library=Library('toy', 'toy')), wraps={{}}, on_import={})"
HEAD = "from dataclasses import replace"


def test_it_runs_after_the_import_and_not_while_reverted(site):
    site.declare(SETTING.format("toy-fix", "lambda: print('ran')"), head=HEAD)
    code = """
        print(status().state)
        import toy
        print(status().state, hf_rocm_patches.revert("toy-fix")[0].state)
        print(hf_rocm_patches.apply("toy-fix")[0].state)
    """
    assert site.run(code).stdout.split() == ["ready", "ran", "active", "disabled", "ran", "active"]
    assert site.run("hf_rocm_patches.revert()\nimport toy").stdout == ""


def test_its_error_costs_that_patch_alone(site):
    site.declare(SETTING.format("broken", "lambda: 1 / 0"), "patch()", head=HEAD)
    result = site.run("from toy.sub.core import work\nprint(work(), status('broken').state)")
    assert result.stdout == "fixed(stock) failed\n" and "ZeroDivisionError" in result.stderr


def test_on_revert_undoes_it_once(site):
    site.declare(SETTING.format("toy-fix", "lambda: print('ran'), on_revert=lambda: print('undone')"), head=HEAD)
    assert site.run("import toy\nhf_rocm_patches.revert()\nhf_rocm_patches.revert()").stdout == "ran\nundone\n"
    assert site.run("hf_rocm_patches.revert()\nimport toy").stdout == ""
