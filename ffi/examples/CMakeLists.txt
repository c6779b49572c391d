cmake_minimum_required(VERSION 3.13)
project(verbcore_examples CXX)
find_package(verbcore 0.1 REQUIRED)

set(CMAKE_CXX_STANDARD 17)
add_executable(echo echo.cpp)
target_link_libraries(echo verbcore::shared)
add_executable(echo-static echo.cpp)
target_link_libraries(echo-static verbcore::static)
