"""An application with Vulkan objects of its own, for a context to wrap."""

from contextlib import closing, contextmanager

from vgfserve.gpu.api import check, struct, vk
from vgfserve.gpu.device import Device, Queue, temporary
from vgfserve.gpu.instance import Instance
from vgfserve.gpu.physical import choose_device, physical_devices
from vgfserve.runtime import Context


@contextmanager
def application():
    """A scope on a device that has no optional feature enabled."""
    with closing(Instance()) as instance:
        devices = physical_devices(instance.handle)
        physical = devices[choose_device([each.info for each in devices], "auto").index]
        family = next(filter(physical.computes_on, range(len(physical.families))))
        queues = [struct("VkDeviceQueueCreateInfo", queueFamilyIndex=family, pQueuePriorities=[1.0])]
        handle, queue = vk.ffi.new("VkDevice*"), vk.ffi.new("VkQueue*")
        description = struct("VkDeviceCreateInfo", pQueueCreateInfos=queues)
        check(vk.vkCreateDevice(physical.handle, description, vk.NULL, handle), "vkCreateDevice")
        vk.vkGetDeviceQueue(handle[0], family, 0, queue)
        with (
            closing(Device(physical, handle[0], Queue(queue[0], family), ())) as device,
            temporary(device) as scope,
        ):
            yield scope
        vk.vkDestroyDevice(handle[0], vk.NULL)


def handles_of(scope):
    device = scope.device
    physical, queue = device.physical, device.queue
    return [physical.instance, physical.handle, device.handle, queue.family, queue.handle]


def wrap(scope, **options):
    return Context.wrap(*handles_of(scope), **options)
