"""Record a workload into the application's own command buffer, and time it with the application's queries."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import vulkan as vk

from vgfserve.runtime import Context, Session, Workload
from vgfserve.vgf import VgfBuilder

builder = VgfBuilder()
a, b = builder.input("a", np.int32, [4]), builder.input("b", np.int32, [4])
source = Path(__file__).with_name("add.comp").read_bytes()
builder.shader("add", source, inputs=[a, b], outputs=[builder.output("sum", np.int32, [4])], dispatch=[1])
workload = Workload.from_vgf(builder.to_bytes())

with ExitStack() as cleanup:
    # The application's objects. Nested structs have names, because `vulkan` frees what unnamed ones point to.
    application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 2, 0))
    instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
    cleanup.callback(vk.vkDestroyInstance, instance, None)
    physical = vk.vkEnumeratePhysicalDevices(instance)[0]
    families = vk.vkGetPhysicalDeviceQueueFamilyProperties(physical)
    family = next(index for index, each in enumerate(families) if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT)
    queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, pQueuePriorities=[1.0])]
    device = vk.vkCreateDevice(physical, vk.VkDeviceCreateInfo(pQueueCreateInfos=queues), None)
    cleanup.callback(vk.vkDestroyDevice, device, None)
    queue = vk.vkGetDeviceQueue(device, family, 0)
    pool = vk.vkCreateCommandPool(device, vk.VkCommandPoolCreateInfo(queueFamilyIndex=family), None)
    cleanup.callback(vk.vkDestroyCommandPool, device, pool, None)
    request = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
    command_buffers = vk.vkAllocateCommandBuffers(device, request)
    two_times = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2)
    queries = vk.vkCreateQueryPool(device, two_times, None)
    cleanup.callback(vk.vkDestroyQueryPool, device, queries, None)

    # The device has no optional feature enabled, so the context is told of none.
    context = cleanup.enter_context(Context.wrap(instance, physical, device, family, queue, features=()))
    session = Session(context, workload)
    bindings = session.create_binding_set()
    buffers = {resource.name: context.create_buffer(resource) for resource in workload.resources}
    for name, buffer in buffers.items():
        bindings.bind_buffer(name, buffer)
    buffers["a"].write(np.int32([1, 1, 2, 3]))
    buffers["b"].write(np.int32([1, 2, 3, 5]))
    execution = session.prepare(bindings)

    commands, end_of_work = command_buffers[0], vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
    vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
    vk.vkCmdResetQueryPool(commands, queries, 0, 2)
    execution.record(
        commands,
        before=lambda commands, executable: vk.vkCmdWriteTimestamp(commands, end_of_work, queries, 0),
        after=lambda commands, executable: vk.vkCmdWriteTimestamp(commands, end_of_work, queries, 1),
    )
    vk.vkEndCommandBuffer(commands)
    submission = vk.VkSubmitInfo(pCommandBuffers=[commands])
    vk.vkQueueSubmit(queue, 1, [submission], vk.VK_NULL_HANDLE)
    vk.vkQueueWaitIdle(queue)

    ticks = vk.ffi.new("uint64_t[2]")
    vk.vkGetQueryPoolResults(device, queries, 0, 2, 16, ticks, 8, vk.VK_QUERY_RESULT_64_BIT)
    properties = vk.vkGetPhysicalDeviceProperties(physical)
    print(buffers["sum"].read())
    print(f"The dispatch took {(ticks[1] - ticks[0]) * properties.limits.timestampPeriod / 1000:.1f} us")
