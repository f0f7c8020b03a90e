/* Generated from the dat-api crate by `make generated`. SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Programs include this name too. */
#include <dat2/udat_redirection.h>
