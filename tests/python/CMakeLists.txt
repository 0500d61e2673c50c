installation_test(python.module sim test_module.Module)
installation_test(python.docs sim test_module.Docs)
installation_test(python.interrupts sim test_interrupts.Interrupts)
installation_test(python.pytest sim test_plugin.Plugin)
installation_test(python.notebook sim test_notebook.Notebook)

installation_test(gpu.python.hung_kernel gpu test_gpu.HungKernel)
installation_test(gpu.python.hung_backward gpu test_gpu.HungBackward)
installation_test(gpu.python.torch_first gpu test_gpu.TorchFirst)
