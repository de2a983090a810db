"""One small adapter for each framework. Each keeps to loopback, and imports in `start`.

`send` begins a call and returns something to await. `wait` blocks for it, where that is possible.
"""

import asyncio
import os


class Work:
    def echo(self, value):
        return value

    def read(self, array):
        return float(array[len(array) // 2])

    def write(self, array):
        if not array.flags.writeable:
            array = array.copy()
        array += 1
        return float(array[0])

    def crunch(self, n):
        return sum(range(n))

    def prepare(self, what):
        from benchmarks.values import make

        self.value = make(*what)

    def take(self, value):
        return len(value)

    def give(self, _):
        return self.value

    def count(self, n):
        for i in range(n):  # noqa: UP028 - Ray sends values into generators
            yield i


class AsyncWork:
    async def echo(self, value):
        return value

    async def relay(self, other):
        self.other = other or self.other
        echo = self.other.echo  # each framework has its own way to call it
        return await (getattr(echo, "remote", None) or getattr(echo, "call_one", echo))(1)


class Framework:
    send = wait = share = stream = map = None
    spawns_processes = True

    async def pipeline(self, actor, n):
        await asyncio.gather(*[self.send(actor, "echo", i) for i in range(n)])

    async def stop(self):
        pass


class Pulsing(Framework):
    async def start(self):
        import pulsing_kernel as pk

        self.pk, self.cls = pk, pk.remote(Work)

    async def spawn(self):
        return self.cls.spawn()

    async def spawn_async(self):
        return self.pk.remote(AsyncWork).spawn()

    def map(self, actors, n):
        return sum(self.pk.Pool(actors).echo.map(range(n), progress=False))

    def send(self, actor, method, value):
        return getattr(actor, method)(value)

    def wait(self, actor, method, value):
        return getattr(actor, method)(value).result()

    async def pipeline(self, actor, n):
        self.pk.gather([actor.echo(i) for i in range(n)]).result()

    def share(self, array):
        return self.pk.shm.share(array)

    def stream(self, actor, n):
        return sum(actor.count(n))

    async def end(self, actor):
        self.pk.stop(actor)

    async def stop(self):
        self.pk.shutdown()


class Ray(Framework):
    async def start(self):
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=os.urandom(16).hex())
        import ray

        ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="ERROR")
        self.ray, self.cls = ray, ray.remote(num_cpus=0)(Work)

    async def spawn(self):
        return self.cls.remote()

    async def spawn_async(self):
        return self.ray.remote(num_cpus=0)(AsyncWork).remote()

    def map(self, actors, n):
        return sum(self.ray.util.ActorPool(actors).map(lambda a, v: a.echo.remote(v), range(n)))

    def send(self, actor, method, value):
        return getattr(actor, method).remote(value)

    def wait(self, actor, method, value):
        return self.ray.get(getattr(actor, method).remote(value))

    async def pipeline(self, actor, n):
        self.ray.get([actor.echo.remote(i) for i in range(n)])

    def share(self, array):
        return self.ray.put(array)

    def stream(self, actor, n):
        return sum(self.ray.get(item) for item in actor.count.remote(n))

    async def end(self, actor):
        self.ray.kill(actor)

    async def stop(self):
        self.ray.shutdown()


class Dask(Framework):
    spawns_processes = False  # its actors live in workers that are already running

    async def start(self):
        from distributed import Client, LocalCluster

        self.cluster = LocalCluster(
            n_workers=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
        )
        self.client = Client(self.cluster)

    async def spawn(self):
        return self.client.submit(Work, actor=True).result()

    def wait(self, actor, method, value):
        return getattr(actor, method)(value).result()

    async def pipeline(self, actor, n):
        for call in [actor.echo(i) for i in range(n)]:
            call.result()

    async def stop(self):
        self.client.close()
        self.cluster.close()


class Xoscar(Framework):
    async def start(self):
        import xoscar

        self.xoscar, self.cls = xoscar, type("XoscarWork", (Work, xoscar.Actor), {})
        self.pool = await xoscar.create_actor_pool("127.0.0.1", n_process=0)

    async def spawn(self, cls=None):
        address = await self.pool.append_sub_pool()
        return await self.xoscar.create_actor(cls or self.cls, address=address)

    async def spawn_async(self):
        return await self.spawn(type("XoscarAsyncWork", (AsyncWork, self.xoscar.Actor), {}))

    def send(self, actor, method, value):
        return getattr(actor, method)(value)

    async def end(self, actor):
        await self.pool.remove_sub_pool(actor.address)

    async def stop(self):
        await self.pool.stop()


class Monarch(Framework):
    async def start(self):
        from monarch.actor import Actor, endpoint, this_host

        def adapted(cls):
            names = [name for name in vars(cls) if not name.startswith(("_", "count"))]
            return type(
                f"Monarch{cls.__name__}", (Actor,), {n: endpoint(vars(cls)[n]) for n in names}
            )

        self.host, self.meshes = this_host(), {}
        self.cls, self.async_cls = adapted(Work), adapted(AsyncWork)

    async def spawn_async(self):
        return await self.spawn(self.async_cls)

    async def spawn(self, cls=None):
        mesh = self.host.spawn_procs(per_host={"procs": 1})
        actor = mesh.spawn("work", cls or self.cls)
        self.meshes[id(actor)] = mesh
        return actor

    def send(self, actor, method, value):
        return getattr(actor, method).call_one(value)

    async def pipeline(self, actor, n):
        for call in [actor.echo.call_one(i) for i in range(n)]:
            await call

    async def end(self, actor):
        await self.meshes.pop(id(actor)).stop()


class Manager(Framework):
    """A `multiprocessing` proxy has no futures, so it is compared on blocking calls only."""

    spawns_processes = False
    pipeline = None

    async def start(self):
        from multiprocessing.managers import BaseManager

        BaseManager.register("Work", Work)
        self.manager = BaseManager()
        self.manager.start()

    async def spawn(self):
        return self.manager.Work()

    def wait(self, actor, method, value):
        return getattr(actor, method)(value)

    async def stop(self):
        self.manager.shutdown()


FRAMEWORKS = {cls.__name__: cls for cls in (Pulsing, Ray, Dask, Xoscar, Monarch, Manager)}
