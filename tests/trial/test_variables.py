from driver import ONCE


def test_a_private_home_gets_only_the_allow_list(forkwatch):
    script = forkwatch.script("""
        # /// script
        # [tool.forkwatch]
        # private-home = true
        # ///
        import os
        assert "MY_SETTING" not in os.environ and os.environ["CUDA_VISIBLE_DEVICES"] == "3"
        assert os.listdir(os.environ["HOME"]) == ["ray_bootstrap_config.yaml"]
    """)
    forkwatch("run", script, *ONCE, env={"MY_SETTING": "1", "CUDA_VISIBLE_DEVICES": "3"}, status=0)
