"""As a program: the `ray` command, for a cluster that is held to loopback. As it is, it refuses to join such a one."""

from types import SimpleNamespace

from ray.scripts import scripts

if __name__ == "__main__":
    scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    scripts.main()
