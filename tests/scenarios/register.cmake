# CTest reads this. Each scenario runs under unstick, on the simulator and again on a GPU, except that
#   ...OnSim.* and */*_on_sim   need the simulator;
#   Plain*.* and */undisturbed  also run without unstick, which on a GPU checks the simulator's fidelity;
#   Bare*.*                     run only without unstick.
#
# A process is dear on a GPU and under a sanitizer, so there the cases that can share one do: see sharing.cpp.
# On the simulator with no sanitizer they run both ways. With ALONE=1 in CTest's environment, every case is a
# test of its own.

cmake_policy(VERSION 3.25)

# These suites share, and so do their ...OnSim twins,
set(sharing_suites
  AnyRecord Attempt Callback Capture CapturedRecord Carried ChangedGraph Chunks ConditionalNode Constant Copies
  FreedMemory Graph GraphMemory GraphOrder HostFunction HostMemory KernelFault MarkedEvents
  MostlySimCarried Pipeline Plain[A-Za-z]* Producer Promise Records Shapes Unheard UserObject Variable Xla)
# but for these cases.
set(lone_cases
  # They set an option, which is read once, or fork.
  /spare_on_sim PlainRandomProgram AFaultThatIsNotRecovered RunsOutOfMemoryInItsWork SaysSoIfItCannotRollBack
  ThroughADrill AFaultAtAnyCall CountsTowardsTheLimit OutlivesWhatASpare WhoseAddressIsStored
  # They leave what would decline a later recovery, or without unstick a sticky error.
  Declines$ PhysicalMemoryExported APeersAccess "(AWriteToAFreed|PeerAccess)[A-Za-z]*/undisturbed"
  # They leave a context, a current pool, an open capture or most of the simulator's memory.
  EachContext APoolIsCurrent ACaptureKeepsItFromWaiting FreedMemoryCanBeAllocatedAgain CanBeHadByAPool
  # They check a figure of the whole process.
  RetriesAreBounded AnUncheckedRefusal RetainCount StreamOrderedAllocations ItsCopyIsFarAway PlainContexts
  PlainPoolGrowthOnSim IsReusedOnlyBehindItsFree ForTemporariesOfGrowingSize OfGraphsThatAreNeverDestroyed
  LastsForWorkThatIsStillQueued OfACaptureThatAFaultSpoils IsAllocatedFromALaunch
  # They are about the first call of some kind, or need that no memory was freed before.
  AnOrdinaryErrorIsPassedOn PlainArrays PlainThreads PlainQuestions OutlivesAContextThatItNeverUsed)
list(JOIN sharing_suites "|" sharing_suites)
list(JOIN lone_cases "|" lone_cases)

execute_process(COMMAND env LD_LIBRARY_PATH=${simulator} ${program} --gtest_list_tests
  OUTPUT_VARIABLE listing RESULT_VARIABLE not_listed)
if(not_listed)
  foreach(label sim gpu)
    add_test(${label}.scenarios_are_listed false)
    set_tests_properties(${label}.scenarios_are_listed PROPERTIES LABELS ${label})
  endforeach()
  return()
endif()
execute_process(COMMAND ${has_gpu} RESULT_VARIABLE no_gpu)

function(add_on_sim name seconds)
  # Each repeats on one thread what other scenarios do once, and TSan makes its mappings very slow.
  if(sanitizers STREQUAL thread AND name MATCHES "ThatAreMadeAndDestroyed|AHundredThousandAllocations|BuffersThatOutgrow")
    return()
  endif()
  add_test(sim.${name} ${ARGN})
  # The preloaded shim comes before the sanitizer's runtime, which is harmless: it doesn't replace malloc.
  # TSan would sleep for a second at each exit, since the driver's thread is still alive.
  set_tests_properties(sim.${name} PROPERTIES LABELS sim TIMEOUT ${seconds}
    ENVIRONMENT "LD_LIBRARY_PATH=${simulator};ASAN_OPTIONS=verify_asan_link_order=0;TSAN_OPTIONS=atexit_sleep_ms=0")
endfunction()

function(add_on_gpu name seconds)
  if(sanitizers OR name MATCHES "OnSim\\.|_on_sim")
    return()
  elseif(no_gpu)
    add_test(gpu.${name} sh -c "echo There is no GPU. && exit 77")
  else()
    add_test(gpu.${name} ${ARGN})
  endif()
  set_tests_properties(gpu.${name} PROPERTIES LABELS gpu TIMEOUT ${seconds} SKIP_RETURN_CODE 77)
endfunction()

set(under_unstick ${unstick} run --report ${reports}/%p.jsonl -- ${program})
if(sanitizers)
  # The command would add a second sanitizer's start-up to each test. tests/cli covers it.
  set(under_unstick env LD_PRELOAD=${preloads} UNSTICK_REPORT=${reports}/%p.jsonl ${program})
endif()

# Cases of one kind may share a process. The kind is empty for a case that may not.
function(kind_of test result)
  if("$ENV{ALONE}" OR NOT test MATCHES "^(${sharing_suites})(OnSim)?\\." OR test MATCHES "${lone_cases}")
    set(${result} "" PARENT_SCOPE)
    return()
  elseif(test MATCHES "^Plain|/undisturbed$")
    set(kind plain)
  elseif(test MATCHES "/drill(_on_sim)?$")
    set(kind drills)
  else()
    set(kind faults)
  endif()
  if(test MATCHES "OnSim\\.|_on_sim")
    string(APPEND kind _on_sim)
  endif()
  set(${result} ${kind} PARENT_SCOPE)
endfunction()

function(add_alone name is_also_shared)
  if(NOT is_also_shared OR NOT sanitizers)
    add_on_sim(${name} 120 ${ARGN})
  endif()
  if(NOT is_also_shared)
    add_on_gpu(${name} 120 ${ARGN})
  endif()
endfunction()

function(add_shared name)
  add_on_sim(${name} 300 ${ARGN})
  add_on_gpu(${name} 300 ${ARGN})
endfunction()

string(REGEX REPLACE "^Running main[^\n]*| *#[^\n]*" "" listing "${listing}")
string(REGEX MATCHALL "[^ \n]+" words "${listing}")
set(kinds "")
foreach(word ${words})
  if(word MATCHES "\\.$")
    set(suite ${word})
    continue()
  endif()
  set(test ${suite}${word})
  kind_of(${test} kind)
  if(kind)
    list(APPEND kinds ${kind})
    list(APPEND cases_of_${kind} ${test})
  endif()
  if(NOT test MATCHES "^Bare")
    add_alone(${test} "${kind}" ${under_unstick} --gtest_filter=${test})
  endif()
  if(test MATCHES "^Bare|^Plain|/undisturbed$")
    add_alone(${test}.without_unstick "${kind}" ${program} --gtest_filter=${test})
  endif()
endforeach()

list(REMOVE_DUPLICATES kinds)
foreach(kind ${kinds})
  # Tracing would turn itself on for good at some case's fault, and few would then run as a program does.
  # The first group of each kind keeps that default all the same.
  # One case's spare would be among the next one's contexts and modules.
  set(options UNSTICK_TRACE=0 UNSTICK_SPARE=0)
  set(most_cases 10)
  if(kind MATCHES "^plain")
    set(options "")
    set(most_cases 30)
  elseif(kind MATCHES "^drills")
    list(APPEND options UNSTICK_DRILL=1)
  endif()
  list(LENGTH cases_of_${kind} count)
  math(EXPR last "${count} - 1")
  foreach(first RANGE 0 ${last} ${most_cases})
    list(SUBLIST cases_of_${kind} ${first} ${most_cases} cases)
    list(JOIN cases ":" filter)
    math(EXPR number "${first} / ${most_cases} + 1")
    set(own_options ${options})
    if(number EQUAL 1)
      list(REMOVE_ITEM own_options UNSTICK_TRACE=0)
    endif()
    add_shared(shared.${kind}.${number} env ${own_options} ${under_unstick} --gtest_filter=${filter})
    if(kind MATCHES "^plain")
      add_shared(shared.${kind}.${number}.without_unstick ${program} --gtest_filter=${filter})
    endif()
  endforeach()
endforeach()
