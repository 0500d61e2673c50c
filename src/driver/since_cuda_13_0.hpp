#pragma once

// What the table of calls needs of CUDA 13.5's cuda.h, and 13.0's lacks. For driver/api.hpp, after cuda.h.
// scripts/check-newest-cuda holds this file against that header.

// NOLINTBEGIN(readability-identifier-naming, readability-redundant-declaration)
#if CUDA_VERSION < 13030
enum CUgraphRecaptureStatus : unsigned;
enum CUlogicalEndpointIpcHandleType : unsigned;
#endif

#if CUDA_VERSION < 13050
enum CUtensorMapAllocClass : unsigned;
#endif

// Declared with every toolkit, so that the compiler holds them against one that has them.
using CU_DEV_SM_RESOURCE_GROUP_PARAMS = struct CU_DEV_SM_RESOURCE_GROUP_PARAMS_st;
using CUDA_FABRIC_COPY_BATCH_OP = struct CUDA_FABRIC_COPY_BATCH_OP_st;
using CUcheckpointOperationHandle = struct CUIcheckpointOperation_st*;
using CUcliqueInfo = struct CUcliqueInfo_st;
using CUcoredumpCallbackHandle = struct CUcoredumpCallbackEntry_st*;
using CUcoredumpStatusCallback = void (*)(void*, int, CUdevice);
using CUgraphRecaptureCallback = CUresult (*)(void*, CUgraphNode, const CUgraphNodeParams*,
                                              const CUgraphNodeParams*, CUgraphRecaptureStatus);
using CUlogicalEndpointId = cuuint32_t;
using CUlogicalEndpointProp = struct CUlogicalEndpointProp_struct;
using CUstreamCigCaptureParams = struct CUstreamCigCaptureParams_st;

extern "C" {
CUresult cuCheckpointOperationComplete(CUcheckpointOperationHandle);
CUresult cuCoredumpDeregisterCompleteCallback(CUcoredumpCallbackHandle);
CUresult cuCoredumpDeregisterStartCallback(CUcoredumpCallbackHandle);
CUresult cuCoredumpRegisterCompleteCallback(CUcoredumpStatusCallback, void*, CUcoredumpCallbackHandle*);
CUresult cuCoredumpRegisterStartCallback(CUcoredumpStatusCallback, void*, CUcoredumpCallbackHandle*);
CUresult cuDevSmResourceSplit(CUdevResource*, unsigned int, const CUdevResource*, CUdevResource*,
                              unsigned int, CU_DEV_SM_RESOURCE_GROUP_PARAMS*);
CUresult cuDeviceGetCliqueCount(size_t*, CUdevice);
CUresult cuDeviceGetCliqueInfo(CUcliqueInfo*, size_t*, CUdevice);
CUresult cuDeviceGetFabricClusterUuid(CUuuid*, CUdevice);
CUresult cuFabricCpyBatchAsync(size_t, CUDA_FABRIC_COPY_BATCH_OP*, unsigned long long, CUstream);
CUresult cuFuncGetParamCount(CUfunction, size_t*);
CUresult cuGraphAddNode_v3(CUgraphNode*, CUgraph, const CUgraphNode*, const CUgraphEdgeData*, size_t,
                           CUgraphNodeParams*);
CUresult cuGraphExecGetId(CUgraphExec, unsigned int*);
CUresult cuGraphGetId(CUgraph, unsigned int*);
CUresult cuGraphNodeGetContainingGraph(CUgraphNode, CUgraph*);
CUresult cuGraphNodeGetLocalId(CUgraphNode, unsigned int*);
CUresult cuGraphNodeGetParams(CUgraphNode, CUgraphNodeParams*);
CUresult cuGraphNodeGetToolsId(CUgraphNode, unsigned long long*);
CUresult cuGraphNodeSetParams_v2(CUgraphNode, CUgraphNodeParams*);
CUresult cuKernelGetParamCount(CUkernel, size_t*);
CUresult cuLaunchHostFunc_v2(CUstream, CUhostFn, void*, unsigned int);
CUresult cuLogicalEndpointAddDevice(CUlogicalEndpointId, CUdevice);
CUresult cuLogicalEndpointBindAddr(CUlogicalEndpointId, CUdevice, cuuint64_t, void*, cuuint64_t,
                                   unsigned long long);
CUresult cuLogicalEndpointBindMem(CUlogicalEndpointId, CUdevice, cuuint64_t, CUmemGenericAllocationHandle,
                                  cuuint64_t, cuuint64_t, unsigned long long);
CUresult cuLogicalEndpointCreate(CUlogicalEndpointId, const CUlogicalEndpointProp*);
CUresult cuLogicalEndpointDestroy(CUlogicalEndpointId);
CUresult cuLogicalEndpointExport(void*, CUlogicalEndpointId, CUlogicalEndpointIpcHandleType);
CUresult cuLogicalEndpointGetLimits(cuuint64_t*, cuuint64_t*, const CUlogicalEndpointProp*);
CUresult cuLogicalEndpointIdRelease(CUlogicalEndpointId, cuuint32_t);
CUresult cuLogicalEndpointIdReserve(CUlogicalEndpointId*, cuuint32_t);
CUresult cuLogicalEndpointImport(CUlogicalEndpointId, const void*, CUlogicalEndpointIpcHandleType);
CUresult cuLogicalEndpointQuery(CUlogicalEndpointId, cuuint32_t, int*);
CUresult cuLogicalEndpointUnbind(CUlogicalEndpointId, CUdevice, cuuint64_t, cuuint64_t);
CUresult cuMemGetLocationInfo(CUdeviceptr, size_t, size_t, size_t, CUmemLocation*);
CUresult cuMemcpy3DWithAttributesAsync(CUDA_MEMCPY3D_BATCH_OP*, unsigned long long, CUstream);
CUresult cuMemcpyWithAttributesAsync(CUdeviceptr, CUdeviceptr, size_t, CUmemcpyAttributes*, CUstream);
CUresult cuMulticastBindAddr_v2(CUmemGenericAllocationHandle, CUdevice, size_t, CUdeviceptr, size_t,
                                unsigned long long);
CUresult cuMulticastBindMem_v2(CUmemGenericAllocationHandle, CUdevice, size_t, CUmemGenericAllocationHandle,
                               size_t, size_t, unsigned long long);
CUresult cuStreamBeginCaptureToCig(CUstream, CUstreamCigCaptureParams*);
CUresult cuStreamBeginRecaptureToGraph(CUstream, CUstreamCaptureMode, CUgraph, CUgraphRecaptureCallback,
                                       void*);
CUresult cuStreamEndCaptureToCig(CUstream);
CUresult cuStreamGetDevResource(CUstream, CUdevResource*, CUdevResourceType);
CUresult cuTensorMapSetAllocationClass(CUtensorMap*, CUtensorMapAllocClass, CUtensorMapAllocClass*);

decltype(cuFabricCpyBatchAsync) cuFabricCpyBatchAsync_ptsz;
decltype(cuLaunchHostFunc_v2) cuLaunchHostFunc_v2_ptsz;
decltype(cuMemcpy3DWithAttributesAsync) cuMemcpy3DWithAttributesAsync_ptsz;
decltype(cuMemcpyWithAttributesAsync) cuMemcpyWithAttributesAsync_ptsz;
decltype(cuStreamBeginCaptureToCig) cuStreamBeginCaptureToCig_ptsz;
decltype(cuStreamBeginRecaptureToGraph) cuStreamBeginRecaptureToGraph_ptsz;
decltype(cuStreamEndCaptureToCig) cuStreamEndCaptureToCig_ptsz;
decltype(cuStreamGetDevResource) cuStreamGetDevResource_ptsz;
}
// NOLINTEND(readability-identifier-naming, readability-redundant-declaration)
