import asyncio


async def consume():
    await asyncio.Queue().get()


asyncio.run(consume())
